"""K-means clustering."""

import functools
import math
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jpgm.core.checks import check_count, host_generator, key_first
from jpgm.core.display import Tabulated, names_or_ids
from jpgm.core.errors import JpgmError
from jpgm.core.probabilities import as_leaf, as_numbers
from jpgm.core.progress import shows_wait
from jpgm.core.pytree import Pytree, parameter, static
from jpgm.core.tracing import check_finite, float_dtype, numpy_for
from jpgm.core.types import Numbers, pd
from jpgm.data.arrays import Encoded
from jpgm.data.results import annotation
from jpgm.data.samples import Sample
from jpgm.data.schema import Schema
from jpgm.data.sequences.ragged import Ragged
from jpgm.data.table import Table, as_result
from jpgm.data.types import Chunks, Rows
from jpgm.emissions.base import numeric_values, wrong_shape
from jpgm.emissions.encoding import split
from jpgm.learning.contract import Learner, LearnsByEM, pick
from jpgm.learning.em import MAX_ITERATIONS, fit_from_starts
from jpgm.learning.fit import Fit
from jpgm.learning.kmeans import seeds
from jpgm.models.clustering import lloyd
from jpgm.models.clustering.assignments import FEWEST_ROWS, Assignments
from jpgm.models.clustering.samples import sample_for
from jpgm.runtime.compiling import Effort, suits_numpy
from jpgm.runtime.datasets import Dataset
from jpgm.runtime.devices import bytes_to_keep, local_devices, on_cpu
from jpgm.runtime.executor import array_module
from jpgm.runtime.rows import ChunkedTable, RowBatch, RowFunction, map_table
from jpgm.runtime.streams import streaming

_TOLERANCE = 1e-7
_COLUMNS_SHOWN = 16
# The default number of restarts is this over rows * dims * clusters of the sample.
_WORK, _FEWEST_RESTARTS, _MOST_RESTARTS = 2**27, 4, 64
_LEAST_WORK_TO_TRACK = 2**26


class KMeans(Pytree, Tabulated, LearnsByEM):
    """K-means: each row belongs to its nearest centre. A missing value adds nothing to any distance.

    Args:
        centres: [clusters, dims], or [clusters] for single numbers.

    Example:
        >>> import jax, jpgm
        >>> fit = jpgm.KMeans.fit(jax.random.key(0), [0.0, 1.0, 10.0, 11.0], 2)
        >>> sorted(fit.model.centres.round(3).tolist())
        [0.5, 10.5]
    """

    # Each centre is the sum of two parts, which keep the digits of data far from zero.
    centre: Float[Array, "cluster 2 dim"]
    schema: Schema
    scalar: bool = static()

    _kept_when_rebuilt = ("schema",)

    def __init__(self, centres: Numbers) -> None:
        values = as_numbers("centres", centres)
        message = "centres: expected finite numbers of the shape [clusters] or [clusters, dims]."
        check_finite(values, values.ndim in (1, 2) and values.size > 0, message)
        centre = as_leaf(split(values.reshape(len(values), -1)))
        vars(self).update(centre=centre, schema=Schema.of_table(centres), scalar=values.ndim == 1)

    @classmethod
    @key_first
    def fit(
        cls,
        key: PRNGKeyArray,
        x: Rows | Chunks,
        num_clusters: int,
        *,
        sample_weight: Numbers | Chunks | None = None,
        restarts: int | None = None,
        max_iterations: int = MAX_ITERATIONS,
        tolerance: float = _TOLERANCE,
    ) -> Fit[Self]:
        """Learn from scratch, by Lloyd's algorithm from greedy k-means++ starts.

        Args:
            x: [rows, dims], or `Chunks` of such rows.
            sample_weight: [rows].
            restarts: The number of starts. By default 4 to 64, with more for smaller data.
            tolerance: It has converged when an iteration lowers the inertia by less than this share.

        Returns:
            The best fit, whose `history` is the inertia.
        """
        rng, size = host_generator(key), check_count("num_clusters", num_clusters)
        data, learner = Dataset.of(x, None, sample_weight), Lloyd()
        shown = data.sample(Sample())
        schema, table = Schema.learn(shown.x)
        if table.is_sparse:
            raise JpgmError("x: KMeans takes dense rows; for counts, use Mixture with jpgm.Multinomial.")
        table = table.without_frame().for_training(shown.sample_weight)
        sample, points = sample_for(
            rng, table, lambda rows: numeric_values(rows.ragged).reshape(len(rows), -1), size, "num_clusters"
        )

        def start() -> Any:
            chosen = points[seeds(rng, points, np.asarray(sample.shares), size, 2 + int(math.log(size)))]
            return cls(chosen.reshape(size, *table.values.shape[1:])).replace(schema=schema)

        affordable = min(max(_WORK // (points.size * size), _FEWEST_RESTARTS), _MOST_RESTARTS)
        count = affordable if restarts is None else check_count("restarts", restarts)
        starts = [start() for _ in range(count if size > 1 else 1)]
        rows = data.read(functools.partial(learner.read, starts[0]), lambda: Clustered(starts[0], table))
        trial = None if data.is_whole and sample is table else Clustered(starts[0], sample)
        return fit_from_starts(learner, rows, starts, max_iterations, tolerance, trial)

    @parameter
    def centres(self) -> Any:
        """[clusters, dims]. Outside a trace this is NumPy float64."""
        centres = as_numbers("centres", self.centre).sum(axis=1)
        return centres[:, 0] if self.scalar else centres

    @property
    def num_clusters(self) -> int:
        """The number of centres."""
        return self.centre.shape[-3]

    @property
    def features(self) -> tuple[str, ...] | None:
        """The columns' names, if it learnt from named ones."""
        return self.schema.features

    def encode(self, x: Rows) -> Encoded:
        """Turn a DataFrame or float64 rows into a pytree that any query takes under `jit`."""
        return Encoded(jax.tree.map(lambda own: own.copy(), self._table(x).encoded(self._points)))

    @shows_wait
    def annotate(self, x: Rows) -> "pd.DataFrame":
        """A DataFrame on the index of x, whose column "mode" is each row's cluster."""
        table = self._table(x)
        return annotation(None, self._each_row(lloyd.labels, table), None, table.index)

    @streaming
    def mode(self, x: Rows) -> Int[Array, "*row"]:
        """Each row's nearest centre, as [rows]; -1 if all of the row is missing."""
        table = self._table(x)
        return as_result(self._each_row(lloyd.labels, table), table)

    @streaming
    def distances(self, x: Rows) -> Float[Array, "*row cluster"]:
        """The Euclidean distance from each row to each centre, as [rows, clusters]."""
        table = self._table(x)
        return as_result(self._each_row(lloyd.distances, table), table)

    @shows_wait
    def inertia(self, x: Rows, *, sample_weight: Numbers | None = None) -> Any:
        """The sum over rows, with weights [rows], of the squared distance to the nearest centre."""
        table = self._table(x).weighted(sample_weight)
        errors = as_numbers("x", self._each_row(lloyd.squared_errors, table))
        total = numpy_for(errors, table.shares).where(table.shares > 0, errors * table.shares, 0).sum()
        return total * as_numbers("centres", lloyd.on_centres(lloyd.prepare, self.centre, True).unit) ** 2

    @shows_wait
    def em_step(self, x: Rows, *, sample_weight: Numbers | None = None) -> Self:
        """The model after one of Lloyd's iterations on x: a pure function, for `jit`, `vmap` and `scan`.

        An empty cluster stays where it is.
        """
        table = self._table(x).weighted(sample_weight)
        batch = RowBatch.of(table, self._points)
        effort = self._effort(table) if array_module(self, batch) is np else "full"
        return self.replace(centre=as_leaf(lloyd.EM_STEPS[effort](self.centre, batch)))

    def _stays_on_device(self, query: str) -> bool:
        return True

    def _learner(self) -> "Lloyd":
        return Lloyd()

    @property
    def _numbers_per_row(self) -> int:
        # Chunks of about 500 rows were fastest.
        return max(2 * (self.num_clusters + self.centre.shape[-1]), 2048)

    def _points(self, x: Ragged) -> lloyd.Points:
        values, dims = numeric_values(x), self.centre.shape[-1]
        if values.shape[1:] != (() if self.scalar else (dims,)):
            raise wrong_shape(x, None if self.scalar else dims)
        values = values.reshape(len(values), dims)
        if not isinstance(values, np.ndarray) or np.can_cast(values.dtype, float_dtype()):
            return lloyd.Points(values.astype(float_dtype(), copy=False), None)
        return lloyd.Points(*split(values).swapaxes(0, 1))

    def __repr__(self) -> str:
        return f"KMeans({self.num_clusters:,} clusters, {self.centre.shape[-1]:,} dimensions)"

    def _rows(self) -> Iterator[list[str]]:
        if np.ndim(self.centre) == 3:
            yield ["cluster", *names_or_ids(self.features, self.centre.shape[-1])[:_COLUMNS_SHOWN]]
            for cluster, centre in enumerate(self.centres):
                yield [str(cluster), *map("{:.5g}".format, np.ravel(centre)[:_COLUMNS_SHOWN])]

    def _work(self, table: Table, passes: int = 1) -> int:
        return passes * len(table) * self.centre.size // 2

    def _effort(self, table: Table, passes: int = 1) -> Effort:
        return "none" if suits_numpy(self._work(table, passes)) else "full"

    def _table(self, x: Rows) -> Table:
        return self.schema.rows(x, None if self.scalar else self.centre.shape[-1])

    def _each_row(self, function: RowFunction, table: Table) -> Any:
        centres = lloyd.on_centres(lloyd.prepare, self.centre, True)
        return map_table(function, centres, table, self._points, self._numbers_per_row, self._effort(table))


class Clustered:
    """Rows for k-means, which takes one start at a time and so has one size of chunk."""

    # The inertia has units, so no count of observations may enter its tolerances.
    size = float(np.finfo(float).tiny) ** 0.5

    def __init__(self, model: KMeans, table: Table) -> None:
        self.table, self.work = table, model._work(table)
        # Small data gets many more starts.
        self.effort = model._effort(table, _MOST_RESTARTS // 8)
        self._model = model
        self._assignments: Assignments | None = None
        cut = functools.partial(ChunkedTable, table, model._points, model._numbers_per_row)
        self._chunks = functools.cache(cut)

    def chunks(self, count: int = 1, is_whole: bool = False, many_passes: bool = False) -> ChunkedTable:
        # `Assignments` may hold a copy already, and another is worth its memory only for many passes.
        return self._chunks(many_passes or not self._assignments, 0, self.effort if is_whole else "full")

    def assignments(self) -> Assignments | None:
        """For data that is whole. None unless remembering each row's cluster repays its time and memory."""
        table, model = self.table, self._model
        if not self._assignments and on_cpu() and not local_devices() and not table.may_have_missing:
            is_large = len(table) >= FEWEST_ROWS and self.work >= _LEAST_WORK_TO_TRACK
            if is_large and table.values.nbytes <= bytes_to_keep():
                self._assignments = Assignments(table, model._points, model.centre)
        return self._assignments


class Lloyd(Learner[Any, Clustered]):
    """K-means as EM. The objective is minus the inertia."""

    is_whole: bool = static(default=False)
    is_middling: bool = static(default=False)

    window: ClassVar[int] = 2
    sign: ClassVar[int] = -1

    def read(self, model: KMeans, x: Rows, sample_weight: Numbers | None = None) -> Clustered:
        return Clustered(model, model._table(x).for_training(sample_weight))

    def for_whole(self, part: Clustered) -> Self:
        return type(self)(
            is_whole=True, is_middling=part.effort != "none" and part.work < _WORK // _FEWEST_RESTARTS
        )

    @property
    def takes_models_singly(self) -> bool:
        # In between, a call for each of the many starts would take longer than their work.
        return on_cpu() and not self.is_middling

    def tolerance_unit(self, objective: float, size: float) -> float:
        return abs(objective) + size

    def e_steps(self, models: KMeans, part: Clustered) -> tuple[Float[np.ndarray, "model term"], PyTree]:
        centres = lloyd.on_centres(lloyd.prepare_each, models.centre, part.table.may_have_missing)
        if self.is_whole and len(models.centre) == 1 and (assignments := part.assignments()):
            totals, errors, sums = (np.asarray(own)[None] for own in assignments.sums(pick(centres, 0)))
            errors = errors[..., 0]
        else:
            errors, totals, sums = part.chunks(1, self.is_whole).sum(lloyd.e_step_of_each, centres)
            unit = np.asarray(centres.unit, float)[:, None]
            errors, sums = errors * unit**2, sums * unit[..., None]
        if not np.isfinite(errors).all():
            raise JpgmError("x: some rows lie so far from the centres that their squared distance overflows.")
        # On complete rows one total serves all columns, but another part of the data may be incomplete.
        return -errors, (np.broadcast_to(totals, sums.shape), sums)

    def m_steps(self, models: KMeans, statistics: PyTree, data: Dataset[Clustered]) -> KMeans:
        moved = np.array(
            [
                lloyd.m_step(centre, totals, sums, 1.0)
                for centre, totals, sums in zip(np.asarray(models.centre), *statistics, strict=True)
            ]
        )
        if (empty := ~statistics[0].any(axis=2)).any():
            moved = np.stack([_reseeded(*pair, data) for pair in zip(np.array(moved), empty, strict=True)])
        return models.replace(centre=moved)


def _reseeded(centre: np.ndarray, is_empty: np.ndarray, data: Dataset[Clustered]) -> np.ndarray:
    """Move each empty cluster to the row that is served worst, which can only lower the inertia."""

    def worst(part: Clustered) -> tuple[float, np.ndarray]:
        table, centres = part.table, lloyd.on_centres(lloyd.prepare, centre, part.table.may_have_missing)
        chunks = part.chunks(1, data.is_whole, many_passes=bool(is_empty.sum() > 1))
        errors = chunks.map(lloyd.squared_errors, centres) * table.shares
        row = int(np.argmax(errors))
        return errors[row], np.asarray(table[row : row + 1].values, float).reshape(1, -1)

    for cluster in np.flatnonzero(is_empty):
        error, row = data.reduce(worst, lambda a, b: b if b[0] > a[0] else a)
        if not error:
            break
        centre[cluster] = np.where(np.isnan(row), centre[cluster], split(row)[0])
    return centre
