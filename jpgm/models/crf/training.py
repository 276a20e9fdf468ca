"""Labelled sequences as a log-linear model's examples."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jpgm.core.errors import ForbiddenMoveError, ImpossibleEvidenceError, JpgmError
from jpgm.core.pytree import Pytree, static
from jpgm.core.types import Label
from jpgm.data.sequences.layout import Layout
from jpgm.data.sparse import Sparse
from jpgm.inference.chain import forward_backward
from jpgm.inference.chain.queries import Chains
from jpgm.inference.chain.scores import PerStep, Scores, previous
from jpgm.learning.fit import partial_sums
from jpgm.learning.log_linear.objective import Examples
from jpgm.learning.log_linear.parts import Chunk, Mix, Plan
from jpgm.learning.log_linear.weights import Tables
from jpgm.models.crf.inputs import Inputs
from jpgm.models.crf.potentials import Potentials
from jpgm.models.crf.tables import Forbidden, label_class, with_more_labels
from jpgm.models.features.numeric import without_empty_slots
from jpgm.runtime.devices import on_cpu
from jpgm.runtime.sequences import NARROW_BATCHES, Footprint, pack, pack_alike

# Scores, or counts, for the start, the transitions and the steps.
Triple = tuple[Array, Array, Array]

# Up to this many scores, a fit would wait longer for a better program than that would save.
# Four sparse features cost as much as a step's own score.
_MOST_WHEN_SMALL = 2**22
# The shapes of its chunks then. They fit the cache, and hold nearly any sentence.
_TIME, _FEW_ROWS, _ROWS = 128, 4, 32
# A CPU unrolls the scaled recursion on a few long rows. So many steps repay compiling that.
_NARROW, _FEWEST_FOR_NARROW = max(NARROW_BATCHES), 2**14


class Targets(Pytree):
    """`fixed` holds scores that come with the data and meet no weights. `complete` labels are all known."""

    known: Int[Array, "time batch"]
    restart: Bool[Array, "time batch"]
    real: Bool[Array, "time batch"]
    fixed: dict[str, Array]
    forbidden: Forbidden
    complete: bool = static()
    is_small: bool = static()


class LabelledChains(Examples):
    """`chains(tables, known)` scores the sequences with any weights."""

    def __init__(
        self,
        inputs: Inputs,
        known: np.ndarray,
        tables: Tables,
        forbidden: Forbidden,
        labels: Sequence[Label],
        chains: Callable[[Tables, np.ndarray | None], Chains],
    ) -> None:
        self._layout, self._known, self._chains = inputs.with_steps().layout, known, chains
        self._tables, self._forbidden, self._labels = tables, forbidden, labels
        given = inputs.features
        self.features = {name: without_empty_slots(x) for name, x in given.items() if name in tables}
        self._fixed = {name: x for name, x in given.items() if name not in tables}
        self.count, self.size = len(inputs.layout.lengths), float(np.sum(known >= 0))
        self._complete = self.size == len(known)
        self._footprint = Footprint(len(labels) ** (1 + ("edge" in inputs.features)))
        may_pad = given.keys() == self.features.keys() == {"state"} and tables["state"].ndim == 2
        entries = sum(x.rows.total for x in self.features.values() if isinstance(x, Sparse))
        is_small = (len(known) + entries // 4) * self._footprint.recursion <= _MOST_WHEN_SMALL
        self.plan = Plan("some", label_class(len(labels)) if may_pad else None) if is_small else Plan()

    def check(self) -> None:
        if not (self._forbidden.any() or self._fixed):
            return
        possible = np.asarray(self._chains(self._tables, self._known).log_partition()) > -np.inf
        if possible.all():
            return
        at, end = int(possible.argmin()), len(self._labels)
        path = [end, *self._known[self._layout.steps_of(np.array([at]))], end]
        names = [*map(repr, self._labels), "the edge of the sentence"]
        for step, (before, after) in enumerate(itertools.pairwise(path)):
            if min(before, after) >= 0 and self._forbidden[before, after]:
                raise ForbiddenMoveError(at, step, f"from {names[before]} to {names[after]}")
        raise ImpossibleEvidenceError(f"labels: no allowed path agrees with those of sentence {at}.")

    def outputs(self, table: str) -> np.ndarray:
        if table == "state":
            return self._known
        before = np.roll(self._known, 1)
        return np.where((before >= 0) & (self._known >= 0), before * len(self._labels) + self._known, -1)

    def chunks(self, chosen: np.ndarray, coarse: bool, plan: Plan) -> Iterator[Chunk]:
        """Packing gives few shapes, `coarse` or not."""
        chosen = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        steps = np.append(self._layout.steps_of(chosen), -1)
        forbidden = with_more_labels(self._forbidden, plan.labels or len(self._labels))
        layout = Layout(self._layout.lengths[chosen])
        is_alike = bool(plan.labels and self._layout.lengths.max() <= _TIME)
        count = _FEW_ROWS if layout.total <= _TIME * _FEW_ROWS else _ROWS
        is_narrow = layout.total >= _FEWEST_FOR_NARROW and on_cpu() and not self._forbidden.any()
        shape = (_TIME * count // _NARROW, _NARROW) if is_narrow else (_TIME, count)
        # The tables of sparse features take up the cache too.
        footprint = self._footprint.times(1 + any(isinstance(x, Sparse) for x in self.features.values()))
        for chunk in pack_alike(layout, *shape) if is_alike else pack(layout, footprint):
            rows = np.ascontiguousarray(steps[chunk.step])
            fixed = {name: scores[rows] for name, scores in self._fixed.items()}
            known, restart, real = cast(Triple, (self._known[rows], chunk.restart, chunk.real))
            yield rows.ravel(), Targets(known, restart, real, fixed, forbidden, self._complete, is_alike)

    def total_counts(self, ones: Tables) -> np.ndarray:
        """The largest total of any labelling of each sequence, as in algorithm T."""
        if not self._complete or self._fixed:
            raise JpgmError("x: iterative scaling needs features and every label; use jpgm.fit_gradient.")
        return np.asarray(self._chains(ones, self._chains(ones, None).viterbi().values).log_partition())


class ChainHead(Pytree):
    """`scalable` says whether the scaled recursion is safe for fixed transitions, where the host knows."""

    scalable: bool | None = static()
    # Loops can be single kernels only in a program of our own.
    is_eager: bool = static()

    def __call__(self, scores: dict[str, Array], batch: Targets, mix: Mix) -> tuple[Array, dict[str, Array]]:
        def assemble(scores: dict[str, Array]) -> Triple:
            rows = {name: scores[name] for name in ["state", "edge"] if name in scores}
            steps = {name: own.reshape(*batch.real.shape, *own.shape[1:]) for name, own in rows.items()}
            steps |= batch.fixed
            potentials = Potentials.of(scores, batch.forbidden, "edge" in steps)
            # A label that nothing leads to, as padding is, must not set the scale of a step's scores.
            is_unreachable = batch.forbidden[None, :, :-1].all(axis=1, keepdims=True)
            evidence = jnp.where(is_unreachable, -jnp.inf, steps["state"])
            chain = potentials.scores((evidence, steps.get("edge"), None), batch.restart)
            return chain.initial, chain.transition, chain.evidence

        triple, pull_back = jax.vjp(assemble, scores)
        chain = Scores(*triple, batch.restart, None if "edge" in batch.fixed else self.scalable)
        chain = chain.replace(length=len(batch.real) if batch.is_small and self.is_eager else None)
        whole, expected = _expect(chain, batch.real)
        if batch.complete:
            part, observed = _observe(chain, batch.known, batch.real)
        else:
            part, observed = _expect(chain.given(batch.known), batch.real)
        counts = tuple(mix.expected * a + mix.observed * b for a, b in zip(expected, observed, strict=True))
        return partial_sums(whole - part, batch.real), pull_back(counts)[0]


def _expect(chain: Scores, real: Array) -> tuple[PerStep, Triple]:
    """The log normalisers, and the expected counts."""
    if not chain.varies:
        marginals, moves, terms = forward_backward.expected_counts(chain)
        return terms, _counts(chain, jnp.where(real[..., None], marginals, 0), moves)

    def normalisers(initial: Array, transition: Array, evidence: Array) -> PerStep:
        return forward_backward.log_partition(Scores(initial, transition, evidence, chain.restart))[1]

    terms, pull_back = jax.vjp(normalisers, chain.initial, chain.transition, chain.evidence)
    return terms, pull_back(real.astype(terms.dtype))


def _observe(chain: Scores, path: Array, real: Array) -> tuple[PerStep, Triple]:
    """What each step adds to the score of one path, and that path's counts."""
    taken = (*tuple(jnp.indices(path.shape)) * chain.varies, previous(path), path)
    states = jax.nn.one_hot(path, len(chain.initial), dtype=bool) & real[..., None]
    terms = jnp.take_along_axis(chain.evidence, path[..., None], -1, mode="clip")[..., 0]
    terms += jnp.where(chain.restart, chain.initial[path], chain.transition[taken])
    # On a GPU, adding floats into few cells is slow, and its rounding varies from run to run.
    moves = jnp.zeros(chain.transition.shape, jnp.int32).at[taken].add((~chain.restart).astype(jnp.int32))
    return terms, _counts(chain, states.astype(terms.dtype), moves.astype(terms.dtype))


def _counts(chain: Scores, states: Array, moves: Array) -> Triple:
    return jnp.where(chain.restart[..., None], states, 0).sum(axis=(0, 1)), moves, states
