"""Labelled sequences as a log-linear model's examples."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from jpgm.core.errors import ForbiddenMoveError, ImpossibleEvidenceError, JpgmError
from jpgm.core.layout import Layout
from jpgm.core.pytree import Pytree, static
from jpgm.inference.chain import forward_backward
from jpgm.inference.chain.queries import Chains
from jpgm.inference.chain.scaled import known_to_be_safe
from jpgm.inference.chain.scores import PerStep, Scores, previous
from jpgm.learning.fit import partial_sums
from jpgm.learning.log_linear.parts import Chunk, Mix
from jpgm.learning.log_linear.weights import Tables
from jpgm.models.crf.inputs import Inputs
from jpgm.models.crf.potentials import Potentials
from jpgm.models.crf.rules import Forbidden
from jpgm.runtime.sequences import Footprint, pack

# Scores, or counts, for the start, the transitions and the steps.
Triple = tuple[Array, Array, Array]


class Batch(NamedTuple):
    """`fixed` holds scores that come with the data and meet no weights."""

    known: Int[Array, "time lane"]
    restart: Bool[Array, "time lane"]
    real: Bool[Array, "time lane"]
    fixed: dict[str, Array]


class LabelledChains:
    sample_weight: np.ndarray | None = None

    def __init__(self, model: Any, inputs: Inputs, known: np.ndarray, chains: Callable[..., Chains]) -> None:
        self._layout, self._known, self._chains = inputs.layout, known, chains
        self._labels, self._forbidden, self._varies = (
            model.num_labels,
            model.forbidden,
            "edge" in inputs.features,
        )
        self.features = {name: x for name, x in inputs.features.items() if name in model.tables}
        self._fixed = {name: x for name, x in inputs.features.items() if name not in model.tables}
        self.count, self.size = len(inputs.layout.lengths), float(np.sum(known >= 0))
        self._complete = self.size == len(known)
        if self._forbidden.any() or self._fixed:
            self._check_possible(model)

    def outputs(self, table: str) -> np.ndarray:
        if table == "state":
            return self._known
        before = np.roll(self._known, 1)
        return np.where((before >= 0) & (self._known >= 0), before * self._labels + self._known, -1)

    def chunks(self, chosen: np.ndarray) -> Iterator[Chunk]:
        steps = np.append(self._layout.steps_of(chosen), -1)
        for chunk in pack(
            Layout(self._layout.lengths[chosen]), Footprint(self._labels ** (1 + self._varies))
        ):
            rows = np.ascontiguousarray(steps[chunk.step])
            fixed = {name: scores[rows] for name, scores in self._fixed.items()}
            yield rows.ravel(), Batch(*jax.device_put((self._known[rows], chunk.restart, rows >= 0, fixed)))

    def head(self, shared: Tables) -> "ChainHead":
        transition = Potentials.of(shared, self._forbidden, self._varies).fixed_transition
        return ChainHead(self._forbidden, self._complete, known_to_be_safe(transition))

    def total_counts(self, ones: Any) -> np.ndarray:
        """The largest total of any labelling of each sequence, as in algorithm T."""
        if not self._complete or self._fixed:
            raise JpgmError("x: iterative scaling needs features and every label; use jpgm.fit_gradient.")
        return np.asarray(self._chains(ones, self._chains(ones, None).viterbi().values).log_partition())

    def chunks_where(self, chosen: np.ndarray) -> Iterator[Chunk]:
        return self.chunks(np.flatnonzero(chosen))

    def _check_possible(self, model: Any) -> None:
        possible = np.asarray(self._chains(model, self._known).log_partition()) > -np.inf
        if possible.all():
            return
        at = int(possible.argmin())
        path = [self._labels, *self._known[self._layout.steps_of(np.array([at]))], self._labels]
        names = [*map(repr, model.labels or range(self._labels)), "the edge of the sentence"]
        for step, (before, after) in enumerate(itertools.pairwise(path)):
            if min(before, after) >= 0 and self._forbidden[before, after]:
                raise ForbiddenMoveError(at, step, f"from {names[before]} to {names[after]}")
        raise ImpossibleEvidenceError(f"labels: no allowed path agrees with those of sentence {at}.")


class ChainHead(Pytree):
    forbidden: Forbidden
    complete: bool = static()
    scalable: bool | None = static()

    def __call__(self, scores: dict[str, Array], batch: Batch, mix: Mix) -> tuple[Array, dict[str, Array]]:
        def assemble(scores: dict[str, Array]) -> Triple:
            steps = {
                name: own.reshape(*batch.real.shape, *own.shape[1:])
                for name, own in scores.items()
                if name in ("state", "edge")
            }
            steps |= batch.fixed
            potentials = Potentials.of(scores, self.forbidden, "edge" in steps)
            chain = potentials.scores((steps["state"], steps.get("edge"), None), batch.restart)
            return chain.initial, chain.transition, chain.evidence

        triple, pull_back = jax.vjp(assemble, scores)
        chain = Scores(*triple, batch.restart, self.scalable)
        whole, expected = _expect(chain, batch.real)
        if self.complete:
            part, observed = _differentiate(lambda chain: _along(chain, batch.known), chain, batch.real)
        else:
            part, observed = _expect(chain.given(batch.known), batch.real)
        counts = tuple(mix.expected * a + mix.observed * b for a, b in zip(expected, observed, strict=True))
        return partial_sums(whole - part, batch.real), pull_back(counts)[0]


def _expect(chain: Scores, real: Array) -> tuple[PerStep, Triple]:
    """The log normalisers, and the expected counts."""
    if chain.varies:
        return _differentiate(lambda chain: forward_backward.log_partition(chain)[1], chain, real)
    marginals, moves, terms = forward_backward.expected_counts(chain)
    marginals = jnp.where(real[..., None], marginals, 0)
    return terms, (jnp.where(chain.restart[..., None], marginals, 0).sum(axis=(0, 1)), moves, marginals)


def _differentiate(score: Callable[[Scores], PerStep], chain: Scores, real: Array) -> tuple[PerStep, Triple]:
    terms, pull_back = jax.vjp(
        lambda a, b, c: score(Scores(a, b, c, chain.restart, chain.scalable)),
        chain.initial,
        chain.transition,
        chain.evidence,
    )
    return terms, pull_back(real.astype(terms.dtype))


def _along(chain: Scores, path: Array) -> PerStep:
    """What each step adds to the score of one path."""
    here = tuple(jnp.indices(path.shape))
    move = chain.transition[(*here * chain.varies, previous(path), path)]
    emitted = jnp.where(jax.nn.one_hot(path, len(chain.initial), dtype=bool), chain.evidence, 0).sum(axis=-1)
    return emitted + jnp.where(chain.restart, chain.initial[path], move)
