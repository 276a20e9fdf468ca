"""The scores of chains packed end to end into the rows of a batch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from jpgm.core.pytree import Pytree, static
from jpgm.core.zeros import Factored
from jpgm.inference.chain import in_time

PerStep = Float[Array, "time batch"]
PerState = Float[Array, "time batch state"]
BatchLast = Float[Array, "time state batch"]


class FactoredScores(NamedTuple):
    """The scores again, in the form that keeps the derivatives of their zeros."""

    initial: Factored
    transition: Factored
    evidence: Factored
    probe: Float[Array, ""]

    def scores(self, restart: Bool[Array, "time batch"]) -> "Scores":
        return Scores(self.initial.exact, self.transition.exact, self.evidence.exact, restart, factored=self)


class Scores(Pytree):
    """A path scores initial[z_0] + sum of transition[z_(t-1), z_t] + sum of evidence[t, z_t].

    A new sequence begins wherever `restart` is true. A transition that varies has its own time
    and batch axes, and transition[t] leads into step t. `scalable` says whether the scaled recursion
    is safe, where the host knows; then only one recursion is compiled. `parallel` says whether to
    be parallel in time, where the user has chosen.
    """

    initial: Float[Array, " state"]
    transition: Float[Array, "*time_and_batch state state"]
    evidence: PerState
    restart: Bool[Array, "time batch"]
    scalable: bool | None = static(default=None)
    parallel: bool | None = static(default=None)
    factored: FactoredScores | None = None

    @property
    def is_parallel(self) -> bool:
        return in_time.pays(*self.evidence.shape) if self.parallel is None else self.parallel

    @property
    def varies(self) -> bool:
        return self.transition.ndim == 4

    @property
    def last(self) -> Bool[Array, "time batch"]:
        """Where a sequence ends. Every row begins with a restart, which wraps round to its end."""
        return jnp.roll(self.restart, -1, axis=0)

    def given(self, known: Int[Array, "time batch"] | None) -> "Scores":
        """Rule out all but the known state, wherever that is not -1."""
        if known is None:
            return self
        state, size = known[..., None], len(self.initial)

        def rule_out(logs: PerState) -> PerState:
            logs = jnp.where((state == -1) | (state == jnp.arange(size)[None, None]), logs, -jnp.inf)
            return jnp.where((state >= -1) & (state < size), logs, jnp.nan)

        if self.factored is None:
            return self.replace(evidence=rule_out(self.evidence))
        evidence = self.factored.evidence._replace(log=rule_out(self.factored.evidence.log))
        return self.replace(evidence=evidence.exact, factored=self.factored._replace(evidence=evidence))

    def entering(self) -> tuple[PerState, PerStep]:
        """Each step's evidence with `initial` folded in and its largest taken out, and that largest."""
        return shifted_sum(self.evidence, jnp.where(self.restart[..., None], self.initial[None, None], 0), -1)


def shift_max_to_zero(scores: Float[Array, "..."], axis: int | tuple[int, ...] = -1) -> tuple[Array, Array]:
    top = lax.stop_gradient(scores).max(axis, keepdims=True)
    top = jnp.where(top == -jnp.inf, 0, top)
    return scores - top, top.squeeze(axis)


def shifted_sum(large: Array, small: Array, axis: int | tuple[int, ...]) -> tuple[Array, Array]:
    """Add, less the largest sum. That comes out of the large scores first, lest they swamp the small."""
    top = shift_max_to_zero(large + small, axis)[1]
    return (large - jnp.expand_dims(top, axis)) + small, top


def scan_chain(
    step: Callable[..., Any],
    carry: PyTree,
    transition: PyTree,
    varies: bool,
    inputs: PyTree,
    reverse: bool = False,
) -> Any:
    """Scan `step(carry, transition, inputs)` over time, and return what it emits."""
    if varies:
        pairs = transition, inputs
        return lax.scan(lambda carry, pair: step(carry, *pair), carry, pairs, reverse=reverse)[1]
    return lax.scan(lambda carry, now: step(carry, transition, now), carry, inputs, reverse=reverse)[1]


def scan_in_time(
    step: Callable[..., Any],
    matrix: Callable[..., Any],
    algebra: in_time.Algebra,
    start: PyTree,
    scores: Scores,
    transition: PyTree,
    inputs: PyTree,
    reverse: bool = False,
) -> Any:
    """Like `scan_chain` with the batch first, where a step multiplies by `matrix(transition, inputs)`."""

    def parts(now: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        return now if scores.varies else (transition, now[1])

    return in_time.scan(
        lambda carry, now: step(carry, *parts(now)),
        lambda now: matrix(*parts(now)),
        algebra,
        (transition if scores.varies else None, inputs),
        scores.restart,
        start,
        reverse,
    )


def previous(values: Array) -> Array:
    """Each step's predecessor. It means nothing at a restart."""
    return jnp.roll(values, 1, axis=0)


def with_batch_axis(transition: Array) -> Float[Array, "#batch state state"]:
    return transition if transition.ndim == 3 else transition[None]


def with_batch_last(transition: Array) -> Float[Array, "..."]:
    return jnp.moveaxis(transition, 1, -1) if transition.ndim == 4 else transition
