"""Filtering one observation at a time."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jpgm.core import extended
from jpgm.core.pytree import Pytree
from jpgm.core.zeros import probe_of, with_infinite_gradient
from jpgm.emissions.base import score_observed
from jpgm.inference.chain import safe
from jpgm.models.hmm.scoring import StateScorer


class Stream(Pytree):
    """`filtered` is P(state now | everything so far), and `log_prob` is log P(everything so far)."""

    filtered: Float[Array, " state"]
    log_prob: Float[Array, ""]
    alpha: extended.Extended
    started: Bool[Array, ""]
    rounding: Float[Array, ""]

    def __repr__(self) -> str:
        return f"Stream(filtered={self.filtered}, log_prob={self.log_prob})"


@jax.jit
def start(scorer: StateScorer) -> Stream:
    zero = jnp.zeros((), scorer.log_initial.dtype)
    return Stream(
        scorer._exponentiated("log_initial"),
        zero,
        extended.from_log(scorer.log_initial[None]),
        jnp.array(False),
        zero,
    )


@jax.jit
def advance(scorer: StateScorer, stream: Stream, observed: Array) -> Stream:
    assert scorer.emission is not None
    transition, evidence = scorer.log_scores(observed[None], (1, 1))
    # In an HMM the first symbol comes before any move; in an ArcHMM it comes with one.
    move = (
        transition[0, 0]
        if scorer.emits_on_arcs
        else jnp.where(stream.started, transition, jnp.log(jnp.eye(len(scorer.log_initial))))
    )
    alpha, filtered, log_sum = safe.advance(stream.alpha, move, evidence[0])
    # The filter passes over an unseen symbol, whose probability is 0 all the same.
    is_seen = (score_observed(scorer.emission.strict().log_prob, observed) != -jnp.inf).any()
    # Kahan's summation: a plain float32 total would drift over a long stream.
    term = jnp.where(is_seen, log_sum[0], -jnp.inf) - stream.rounding
    total = stream.log_prob + term
    return Stream(
        *with_infinite_gradient((filtered[0], total), probe_of(scorer)),
        alpha,
        jnp.array(True),
        jnp.where(jnp.isfinite(total), (total - stream.log_prob) - term, 0),
    )
