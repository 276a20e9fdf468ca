"""A recursion in the form that the executor runs on each chunk of sequences."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import AnyArray
from jpgm.inference.chain.scores import Scores
from jpgm.runtime.sequences import PackedSteps

Algorithm = Callable[..., tuple[Any, Array]]


class Scorer(Protocol):
    """A pytree that scores packed steps: each leaf of `values` has the axes [time, batch, ...]."""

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
    """`algorithm(scores, [key,] *extra)`. The last two fields are as in `Scores`."""

    scorer: Scorer
    key: PRNGKeyArray | None
    extra: tuple[AnyArray, ...]
    algorithm: Algorithm = static()
    scalable: bool | None = static()
    parallel: bool | None = static()

    def on_chunk(self, chunk: PackedSteps, *more: AnyArray) -> PyTree:
        keys = () if self.key is None else (jax.random.fold_in(self.key, chunk.number),)
        scores = self.scorer.scores(chunk.values, jnp.asarray(chunk.restart))
        scores = scores.replace(scalable=self.scalable, parallel=self.parallel)
        results = self.algorithm(scores, *keys, *self.extra, *more)
        # With the batch first, each sequence is copied out in order.
        return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), results)
