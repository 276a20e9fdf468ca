"""Labelled rows as a log-linear model's examples."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jpgm.core.pytree import Pytree
from jpgm.core.tracing import AnyArray
from jpgm.data.sparse import Sparse
from jpgm.learning.fit import partial_sums
from jpgm.learning.log_linear.objective import LogLinearProblem
from jpgm.learning.log_linear.parts import Chunk, Mix
from jpgm.learning.log_linear.weights import Tables
from jpgm.models.features.origin import Origin
from jpgm.runtime.devices import at_once, count_devices
from jpgm.runtime.products import times

_NUMBERS_AT_ONCE = 2**20
_FEWEST_ROWS = 256


class Batch(NamedTuple):
    """Expectations are taken over the labels that are `counted`, or else over all."""

    known: Int[AnyArray, " row"]
    weight: Float[AnyArray, " row"]
    counted: Bool[AnyArray, "row label"] | None


class LabelledRows:
    def __init__(self, x: Any, known: np.ndarray, weight: Any, num_labels: int) -> None:
        self.features, self._known, self.sample_weight = {"weights": _blanked(x, weight == 0)}, known, weight
        self.count, self.size = len(known), float(weight.sum(dtype=float))
        numbers = (x.rows.total if isinstance(x, Sparse) else x.size) // self.count + num_labels
        self._most_rows = max(at_once(_NUMBERS_AT_ONCE) // numbers, _FEWEST_ROWS)

    def outputs(self, table: str) -> np.ndarray:
        return self._known

    def chunks(self, chosen: np.ndarray, counted: np.ndarray | None = None) -> Iterator[Chunk]:
        count = max(-(-len(chosen) // self._most_rows), min(count_devices(), len(chosen)))
        padded = np.append(chosen, np.full(-len(chosen) % (16 * count), -1))
        for rows in padded.reshape(count, -1):
            weight = np.where(rows >= 0, self.sample_weight[rows], 0)
            yield rows, Batch(self._known[rows], weight, None if counted is None else counted[rows])

    def head(self, shared: Tables) -> "SoftmaxHead":
        return SoftmaxHead()

    def total_counts(self, ones: Any) -> Float[np.ndarray, "row label"]:
        return np.asarray(times(self.features["weights"], ones.weights)) + (ones.offset is not None)

    def chunks_where(self, chosen: np.ndarray) -> Iterator[Chunk]:
        return self.chunks(np.flatnonzero(chosen.any(axis=1)), chosen)


class CentredProblem(LogLinearProblem):
    """Fits a model that measures features from their mean, and returns it measuring from `origin`."""

    def __init__(self, centred: Any, origin: Origin, x: Any, **options: Any) -> None:
        super().__init__(centred, x, **options)
        self._wanted_origin = origin

    def finish(self, model: Any) -> Any:
        return model.with_origin(self._wanted_origin)


class SoftmaxHead(Pytree):
    def __call__(self, scores: dict[str, Array], batch: Batch, mix: Mix) -> tuple[Array, dict[str, Array]]:
        logs = log_softmax(scores["weights"] + (scores["bias"][None] if "bias" in scores else 0), jnp)
        expected = jnp.exp(logs) if batch.counted is None else jnp.where(batch.counted, jnp.exp(logs), 0)
        observed = jax.nn.one_hot(batch.known, logs.shape[1], dtype=logs.dtype)
        counts = (mix.expected * expected + mix.observed * observed) * batch.weight[:, None]
        terms = partial_sums(-batch.weight * (observed * logs).sum(axis=1), batch.weight > 0)
        return terms, {"weights": counts, "bias": counts.sum(axis=0)}


def log_softmax(scores: Any, xp: Any) -> Any:
    """NumPy can run it too, which spares a compilation for every number of rows."""
    shifted = scores - scores.max(axis=1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=1, keepdims=True))


def _blanked(x: Any, unused: Bool[np.ndarray, " row"]) -> Any:
    """A wild value in a row of weight 0 must not set its feature's scale."""
    if not unused.any():
        return x
    if isinstance(x, Sparse):
        return x.replace(values=np.where(unused.repeat(x.rows.lengths), 0, x.values))
    return np.where(unused.reshape(-1, *[1] * (x.ndim - 1)), 0, x)
