"""K-means clustering."""

import math
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from jpgm.core.checks import check_count, host_generator, key_first
from jpgm.core.display import Rows, Tabulated, names_or_ids
from jpgm.core.errors import JpgmError
from jpgm.core.probabilities import as_leaf, as_numbers
from jpgm.core.pytree import Pytree, parameter, static
from jpgm.core.tracing import float_dtype, has_tracers, numpy_for
from jpgm.data.arrays import Encoded
from jpgm.data.ragged import Ragged
from jpgm.data.results import annotation
from jpgm.data.schema import Schema
from jpgm.data.table import Table, as_result
from jpgm.emissions.base import numeric_values, wrong_shape
from jpgm.emissions.gaussian.densities import split
from jpgm.learning.em import MAX_ITERATIONS, run_em
from jpgm.learning.fit import Fit
from jpgm.learning.kmeans import seeds
from jpgm.learning.restarts import best_of
from jpgm.models.clustering import kmeans_training, lloyd
from jpgm.models.clustering.blocks import each_row, whole
from jpgm.models.clustering.kmeans_training import KMeansTask
from jpgm.models.clustering.samples import sample_for
from jpgm.runtime import processes
from jpgm.runtime.streams import streaming

if TYPE_CHECKING:
    import pandas as pd

_TOLERANCE = 1e-7
_COLUMNS_SHOWN = 16
# The default number of restarts is this over rows * dims * clusters of the sample.
_WORK, _FEWEST_RESTARTS, _MOST_RESTARTS = 2**27, 4, 64


class KMeans(Pytree, Tabulated):
    """Each row belongs to its nearest centre. A missing value adds nothing to any distance.

    `centres` is [clusters, dims], or [clusters] for single numbers. The leaf holds each in two parts,
    which keep the digits of data far from zero.
    """

    centre: Float[Array, "cluster 2 dim"]
    schema: Schema
    scalar: bool = static()

    kept_when_rebuilt = ("schema",)

    def __init__(self, centres: Any) -> None:
        values = as_numbers("centres", centres)
        if (
            values.ndim not in (1, 2)
            or not values.size
            or not (has_tracers(values) or np.isfinite(values).all())
        ):
            raise JpgmError("centres: expected finite numbers of the shape [clusters] or [clusters, dims].")
        schema = Schema.of_table(centres)
        vars(self).update(
            centre=as_leaf(split(values.reshape(len(values), -1))), schema=schema, scalar=values.ndim == 1
        )

    @classmethod
    @key_first
    def fit(
        cls,
        key: PRNGKeyArray,
        x: Any,
        num_clusters: int,
        *,
        sample_weight: Any = None,
        restarts: int | None = None,
        max_iterations: int = MAX_ITERATIONS,
        tolerance: float = _TOLERANCE,
    ) -> Fit[Self]:
        """Lloyd's algorithm from the best of `restarts` greedy k-means++ starts. `history` is the inertia."""
        rng, size = host_generator(key), check_count("num_clusters", num_clusters)
        processes.check_alone()
        schema, table = Schema.learn(x)
        if table.is_sparse:
            raise JpgmError("x: KMeans takes dense rows; for counts, use Mixture with jpgm.Multinomial.")
        table = table.without_frame().for_training(sample_weight)
        sample, points = sample_for(
            rng, table, lambda rows: numeric_values(rows.ragged).reshape(len(rows), -1), size, "num_clusters"
        )

        def start() -> "KMeans":
            chosen = points[seeds(rng, points, np.asarray(sample.shares), size, 2 + int(math.log(size)))]
            return cls(chosen.reshape(size, *table.values.shape[1:])).replace(schema=schema)

        def run(models: list[Any], iterations: int, rows: Table = sample) -> list[Fit[Any]]:
            return run_em(KMeansTask(models[0], rows), models, iterations, tolerance)

        affordable = min(max(_WORK // (points.size * size), _FEWEST_RESTARTS), _MOST_RESTARTS)
        count = affordable if restarts is None else check_count("restarts", restarts)
        starts = [start() for _ in range(count if size > 1 else 1)]
        best = best_of(starts, run, lambda fit: -fit.history[-1], max_iterations)
        return best if sample is table else run([best.model], max_iterations, table)[0]

    @parameter
    def centres(self) -> Any:
        """Outside a trace this is NumPy float64."""
        centres = as_numbers("centres", self.centre).sum(axis=1)
        return centres[:, 0] if self.scalar else centres

    @property
    def num_clusters(self) -> int:
        return self.centre.shape[-3]

    @property
    def features(self) -> tuple[str, ...] | None:
        """The columns' names, if it learnt from named ones."""
        return self.schema.features

    def encode(self, x: Any) -> Encoded:
        """Turn a DataFrame or float64 rows into a pytree that any query takes under `jit`."""
        return Encoded(self._table(x).encoded(self.points))

    def annotate(self, x: Any) -> "pd.DataFrame":
        """Each row's "mode", on its index."""
        table = self._table(x)
        return annotation(None, self._each_row(lloyd.labels, table), None, table.index)

    @streaming
    def mode(self, x: Any) -> Int[Array, "*row"]:
        """Each row's nearest centre, or -1 if all of the row is missing."""
        table = self._table(x)
        return as_result(self._each_row(lloyd.labels, table), table)

    @streaming
    def distances(self, x: Any) -> Float[Array, "*row cluster"]:
        """The Euclidean distance from each row to each centre."""
        table = self._table(x)
        return as_result(self._each_row(lloyd.distances, table), table)

    def inertia(self, x: Any, *, sample_weight: Any = None) -> Any:
        """The weighted sum of squared distances to the nearest centre."""
        table = self._table(x).weighted(sample_weight)
        errors = as_numbers("x", self._each_row(lloyd.squared_errors, table))
        total = numpy_for(errors, table.shares).where(table.shares > 0, errors * table.shares, 0).sum()
        return total * as_numbers("centres", lloyd.survey(self.centre, True).unit) ** 2

    def em_step(self, x: Any, *, sample_weight: Any = None) -> Self:
        """One iteration as a pure function, for `jit`, `vmap` and `scan`. An empty cluster stays put."""
        return kmeans_training.step(self, whole(self._table(x).weighted(sample_weight), self.points))

    def em_task(self, x: Any, hidden: Any, prior: Any, frozen: Any, sample_weight: Any = None) -> KMeansTask:
        if hidden is not None or prior is not None or frozen:
            raise JpgmError("model: fitting a KMeans takes no `hidden`, `prior` or `frozen`.")
        return KMeansTask(self, self._table(x).for_training(sample_weight))

    @property
    def numbers_per_row(self) -> int:
        # Chunks of about 500 rows were fastest.
        return max(2 * (self.num_clusters + self.centre.shape[-1]), 2048)

    def points(self, x: Ragged) -> lloyd.Points:
        values, dims = numeric_values(x), self.centre.shape[-1]
        if values.shape[1:] != (() if self.scalar else (dims,)):
            raise wrong_shape(x, None if self.scalar else dims)
        values = values.reshape(len(values), dims)
        if has_tracers(values) or np.can_cast(values.dtype, float_dtype()):
            return lloyd.Points(values.astype(float_dtype()), None)
        return lloyd.Points(*split(values).swapaxes(0, 1))

    def __repr__(self) -> str:
        return f"KMeans({self.num_clusters:,} clusters, {self.centre.shape[-1]:,} dimensions)"

    def _rows(self) -> Rows:
        if np.ndim(self.centre) == 3:
            yield ["cluster", *names_or_ids(self.features, self.centre.shape[-1])[:_COLUMNS_SHOWN]]
            for cluster, centre in enumerate(self.centres):
                yield [str(cluster), *map("{:.5g}".format, np.ravel(centre)[:_COLUMNS_SHOWN])]

    def _table(self, x: Any) -> Table:
        return self.schema.rows(x, None if self.scalar else self.centre.shape[-1])

    def _each_row(self, function: Any, table: Table) -> Any:
        return each_row(function, lloyd.survey(self.centre, True), table, self.points, self.numbers_per_row)
