"""The scores of chains packed end to end into the rows of a batch, and how a recursion gets them."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jpgm.core.indexing import take_in_bounds
from jpgm.core.namespace import namespace
from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import AnyArray, detached
from jpgm.core.zeros import Factored
from jpgm.inference.chain.in_time import Step, pays
from jpgm.inference.chain.steps import Lookup
from jpgm.runtime.compiling import as_one_kernel
from jpgm.runtime.devices import on_cpu
from jpgm.runtime.sequences import NARROW_BATCHES, PackedSteps

Algorithm = Callable[..., tuple[Any, Array]]
PerStep = Float[Array, "time batch"]
PerState = Float[Array, "time batch state"]

# Fewer steps do not repay compiling unrolled arithmetic, or a table of scores.
MANY_STEPS = 2**13
# A matrix product wins beyond the first, unless the batch is so narrow that it is mostly overhead.
MOST_UNROLLED, MOST_UNROLLED_IF_NARROW = 16, 64
# A loop that is not one kernel needs this many rows to hide the cost of its many small ones.
_WIDE = 32


class Boundary(NamedTuple):
    """For rows cut out of a longer chain: the messages at the step before each row, and at its last step."""

    before: Float[Array, "state batch"]
    after: Float[Array, "state batch"]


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
    be parallel in time, where the user has chosen. Steps past any `length` are skipped.
    A `lookup` gives the evidence in a quicker form. Only `scaled` and Viterbi take a `boundary`.
    `is_eager` says that the program is jpgm's own, and so will not be differentiated.
    """

    initial: Float[Array, " state"]
    transition: Float[Array, "*time_and_batch state state"]
    evidence: PerState
    restart: Bool[Array, "time batch"]
    scalable: bool | None = static(default=None)
    parallel: bool | None = static(default=None)
    factored: FactoredScores | None = None
    length: Int[Array, ""] | None = None
    lookup: Lookup | None = None
    boundary: Boundary | None = None
    is_eager: bool = static(default=False)

    def replace(self, **changes: object) -> Self:
        """Other evidence leaves the lookup behind."""
        return super().replace(**({"lookup": None} if "evidence" in changes else {}) | changes)

    @property
    def is_unrolled(self) -> bool:
        """See `steps`."""
        time, batch_size, states = self.evidence.shape
        is_large = time * batch_size >= MANY_STEPS and (self.is_eager or batch_size >= _WIDE)
        # With a `length`, the loop is one kernel anyway.
        is_large |= self.length is not None and batch_size == max(NARROW_BATCHES)
        most = MOST_UNROLLED_IF_NARROW if batch_size in NARROW_BATCHES else MOST_UNROLLED
        return is_large and states <= most and not self.varies and on_cpu()

    @property
    def is_parallel(self) -> bool:
        return pays(*self.evidence.shape) if self.parallel is None else self.parallel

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
            xp = namespace(logs, state)
            logs = xp.where((state == -1) | (state == xp.arange(size)[None, None]), logs, -np.inf)
            return xp.where((state >= -1) & (state < size), logs, np.nan)

        if self.factored is None:
            return self.replace(evidence=rule_out(self.evidence))
        evidence = self.factored.evidence._replace(log=rule_out(self.factored.evidence.log))
        return self.replace(evidence=evidence.exact, factored=self.factored._replace(evidence=evidence))

    def entering(self) -> tuple[PerState, PerStep]:
        """Each step's evidence with `initial` folded in and its largest taken out, and that largest."""
        return shifted_sum(self.evidence, jnp.where(self.restart[..., None], self.initial[None, None], 0), -1)

    def entering_lookup(self) -> tuple[Lookup, PerStep]:
        """The same from the `lookup`. A second half of its table serves the restarts."""
        assert self.lookup is not None
        table, ids = self.lookup
        initial = jnp.stack([jnp.zeros_like(self.initial), self.initial], axis=1)
        shifted, top = shifted_sum(table[:, None], initial[..., None], 0)
        ids = jnp.where(self.restart, ids + table.shape[1], ids)
        return Lookup(lax.collapse(shifted, 1), ids), take_in_bounds(top.ravel(), ids)

    def alone(self, evidence: PerState) -> "Scores":
        """These steps as a chain by itself, given evidence that already takes in `initial`."""
        restart = self.restart.at[0].set(True)
        return self.replace(initial=jnp.zeros_like(self.initial), evidence=evidence, restart=restart)

    def scan(self, step: Step, carry: PyTree, moves: PyTree, inputs: PyTree, reverse: bool = False) -> Any:
        """What `step(carry, moves, *inputs)` emits over time. `moves` has a time axis if they vary."""
        fixed, inputs = ((), (moves, *inputs)) if self.varies else ((moves,), inputs)
        if self.length is None:
            return lax.scan(lambda carry, now: step(carry, *fixed, *now), carry, inputs, reverse=reverse)[1]
        return scan_first(self.length, lambda carry, now: step(carry, *fixed, *now), carry, inputs, reverse)

    def natively(self, loop: Callable[[], Any]) -> Any:
        """Run a loop that does only the arithmetic of `steps`; as one kernel, where that is possible."""
        return as_one_kernel(loop) if self.is_eager and self.is_unrolled else loop()


def scan_first(length: Array, step: Step, carry: PyTree, inputs: PyTree, reverse: bool) -> Any:
    """What a scan of the first `length` steps emits, with zeros after them."""
    step, index = jax.jit(step), {"axis": 0, "allow_negative_indices": False}

    def at(time: Array | int) -> PyTree:
        return jax.tree.map(
            lambda leaf: lax.dynamic_index_in_dim(leaf, time, keepdims=False, **index), inputs
        )

    def turn(done: Array, state: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        time = length - 1 - done if reverse else done
        carry, emitted = step(state[0], at(time))
        return carry, jax.tree.map(
            lambda whole, own: lax.dynamic_update_index_in_dim(whole, own, time, **index), state[1], emitted
        )

    steps, emitted = len(jax.tree.leaves(inputs)[0]), jax.eval_shape(lambda: step(carry, at(0))[1])
    room = jax.tree.map(lambda like: jnp.zeros((steps, *like.shape), like.dtype), emitted)
    return as_one_kernel(lambda: lax.fori_loop(0, length, turn, (carry, room))[1])


def shift_max_to_zero(scores: Float[Array, "..."], axis: int | tuple[int, ...] = -1) -> tuple[Array, Array]:
    xp = namespace(scores)
    top = detached(scores).max(axis, keepdims=True)
    top = xp.where(top == -np.inf, 0, top)
    return scores - top, top.squeeze(axis)


def shifted_sum(large: Array, small: Array, axis: int | tuple[int, ...]) -> tuple[Array, Array]:
    """Add, less the largest sum. That comes out of the large scores first, lest they swamp the small."""
    top = shift_max_to_zero(large + small, axis)[1]
    return (large - jnp.expand_dims(top, axis)) + small, top


def previous(values: Array) -> Array:
    """Each step's predecessor. It means nothing at a restart."""
    return jnp.roll(values, 1, axis=0)


class Scorer(Protocol):
    """A pytree that scores packed steps: each leaf of `values` has the axes [time, batch, ...].

    With a fixed transition, it may use `restart` only to find the `last` steps.
    """

    @property
    def fixed_transition(self) -> Float[Array, "state state"] | None:
        """None if it varies by step."""

    def scores(self, values: PyTree, restart: Bool[Array, "time batch"]) -> Scores: ...


class Outcome(NamedTuple):
    """An algorithm's results and terms for each step, end to end, and the terms' sum for each sequence."""

    steps: Any
    terms: Float[Any, "step ..."]
    totals: Float[Any, "sequence ..."]


class Recursion(Pytree):
    """`algorithm(scores, [key,] *extra)`. The static fields are as in `Scores`.

    Without `gives_terms`, one flag takes the place of the terms, and says whether every sequence is possible.
    """

    scorer: Scorer
    key: PRNGKeyArray | None
    extra: tuple[AnyArray, ...]
    algorithm: Algorithm = static()
    scalable: bool | None = static()
    parallel: bool | None = static()
    is_eager: bool = static()
    gives_terms: bool = static()

    def on_chunk(self, chunk: PackedSteps) -> PyTree:
        keys = () if self.key is None else (jax.random.fold_in(self.key, chunk.number),)
        scores = self.scorer.scores(chunk.values, jnp.asarray(chunk.restart))
        scores = scores.replace(scalable=self.scalable, parallel=self.parallel, is_eager=self.is_eager)
        return self.on_scores(scores, *keys)

    def on_scores(self, scores: Scores, *keys: Array) -> PyTree:
        # With the batch first, each sequence is copied out in order.
        results = self.algorithm(scores, *keys, *self.extra)
        steps, terms = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), results)
        return steps, terms if self.gives_terms else (results[1] > -jnp.inf).all()
