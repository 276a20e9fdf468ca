"""Working through a very long sequence a window at a time, in bounded memory."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jpgm.inference.chain.scores import Scores

Message = Float[Array, "batch state"]


class Edges(NamedTuple):
    """Log messages that sum up everything up to a window's first step, and from its last step on."""

    first: Message | None
    last: Message | None


def continued(scores: Scores, edges: Edges) -> Scores:
    """Make a window a chain by itself, with the messages as the evidence of its end steps."""
    evidence = scores.evidence + jnp.where(scores.restart[..., None], scores.initial[None, None], 0)
    for index, message in ((0, edges.first), (-1, edges.last)):
        if message is not None:
            evidence = evidence.at[index].set(message)
    return scores.alone(evidence)


def reversed_in_time(scores: Scores) -> Scores:
    """The same paths read backward. `initial` must be zero, as `continued` leaves it."""
    transition = jnp.roll(scores.transition, -1, axis=0)[::-1] if scores.varies else scores.transition
    return scores.replace(transition=transition.mT, evidence=scores.evidence[::-1], restart=scores.last[::-1])
