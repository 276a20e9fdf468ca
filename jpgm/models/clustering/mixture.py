"""The finite mixture."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jpgm.core import probabilities
from jpgm.core.checks import check_count, check_key, host_generator, key_first
from jpgm.core.errors import JpgmError
from jpgm.core.pytree import parameter
from jpgm.core.tracing import has_tracers, numpy_for
from jpgm.data.arrays import is_series
from jpgm.data.schema import Schema
from jpgm.data.table import Table
from jpgm.data.text.tokeniser import Tokeniser
from jpgm.emissions.base import Emission
from jpgm.emissions.gaussian.densities import split
from jpgm.emissions.gaussian.family import Gaussian
from jpgm.learning.em import MAX_ITERATIONS, TOLERANCE, run_em
from jpgm.learning.fit import Fit
from jpgm.learning.restarts import best_of
from jpgm.models.clustering import families, selection
from jpgm.models.clustering.base import SMOOTHING, Components
from jpgm.models.clustering.samples import sample_for
from jpgm.models.clustering.starts import start_values
from jpgm.models.clustering.training import MixtureTask, Settings
from jpgm.runtime import processes


class Mixture(Components):
    """P(x) = sum over components k of weights[k] * P(x | k), under any emission."""

    def __init__(self, weights: Any, emission: Emission) -> None:
        super().__init__(weights, emission)

    @classmethod
    @key_first
    def fit(
        cls,
        key: PRNGKeyArray,
        x: Any,
        num_components: int,
        *,
        emission: Any = None,
        sample_weight: Any = None,
        restarts: int = 8,
        hard: bool = False,
        smoothing: float = SMOOTHING,
        tokeniser: Tokeniser | None = None,
        max_iterations: int = MAX_ITERATIONS,
        tolerance: float = TOLERANCE,
        **options: Any,
    ) -> Fit[Self]:
        """Learn by EM from k-means++ starts. `options` go to the emission: a Gaussian has `kind`."""
        rng, size = host_generator(key), check_count("num_components", num_components)
        restarts, settings = check_count("restarts", restarts), Settings.checked(smoothing, (), hard)
        processes.check_alone()
        schema, table = Schema.learn(x, tokeniser, families.counts_words(emission))
        table = table.for_training(sample_weight)
        if size > len(table):
            raise JpgmError(f"num_components: it is {size:,}, but x has only {len(table):,} rows.")
        blank, table = families.blank_for(table, emission, size, "full", options)
        sample, points = sample_for(
            rng, table, lambda rows: blank.features(rows.encoded(blank.encode)), size, "num_components"
        )
        blank, observed = blank.for_data(table.ragged), sample.encoded(blank.encode)
        guesses = start_values(rng, blank, sample, points, smoothing, restarts if size > 1 else 1)
        starts = [cls(*guess).replace(schema=schema) for guess in guesses]

        def run(models: list[Any], iterations: int, rows: Table = sample) -> list[Fit[Any]]:
            return run_em(MixtureTask(models[0], rows, settings, len(models)), models, iterations, tolerance)

        def merit(fit: Fit[Any]) -> tuple[bool, float]:
            return not fit.model.emission.has_collapsed(observed), fit.history[-1]

        best = best_of(starts, run, merit, max_iterations)
        return best if sample is table else run([best.model], max_iterations, table)[0]

    @classmethod
    @key_first
    def select(
        cls, key: PRNGKeyArray, x: Any, num_components: Iterable[int] = range(1, 7), **options: Any
    ) -> selection.Selection[Self]:
        """Fit each number of components, with the `options` of `fit`, and choose the lowest BIC."""
        if not isinstance(num_components, Iterable) or not (sizes := list(num_components)):
            raise JpgmError(
                f"num_components: expected numbers to try, such as range(1, 7); got {num_components!r}."
            )
        key = check_key(key)
        fits = {
            size: cls.fit(jax.random.fold_in(key, size), x, size, **options)
            for size in sorted({check_count("num_components", size) for size in sizes})
        }
        return selection.choose(fits, x, options.get("sample_weight"))

    @parameter
    def weights(self) -> Any:
        """P(component)."""
        return self.exponentiated("log_weights")

    @property
    def num_components(self) -> int:
        return self.log_weights.shape[-1]

    def marginal(self, columns: Any) -> Self:
        """A Gaussian mixture's distribution of some columns, by name or position."""
        gaussian = self._gaussian("marginal")
        positions = self.schema.positions(columns, gaussian.width or 1, "columns")
        if not positions:
            raise JpgmError("columns: expected at least one.")
        scalar = gaussian.scalar or isinstance(columns, str | int | np.integer)
        return self.replace(
            emission=gaussian.marginal(positions).replace(scalar=scalar),
            schema=self.schema.keeping(positions),
        )

    def conditional(self, given: Mapping[Any, Any]) -> Self:
        """A Gaussian mixture's distribution of the other columns, given a value for each in `given`."""
        gaussian = self._gaussian("conditional")
        width = gaussian.width or 1
        given = given.to_dict() if is_series(given) else given  # type: ignore[attr-defined]
        if not isinstance(given, Mapping) or not 0 < len(given) < width:
            raise JpgmError(
                "given: expected a dict from column to value, for some of the columns but not all."
            )
        positions = self.schema.positions(given, width, "given")
        point = probabilities.as_numbers("given", list(given.values()))
        if point.ndim != 1 or not (has_tracers(point) or numpy_for(point).isfinite(point).all()):
            raise JpgmError("given: expected one finite number for each column.")
        seen = self.replace(emission=gaussian.marginal(positions))
        rest = self.replace(
            log_weights=seen.log_marginals(point[None])[0],
            emission=gaussian.conditional(positions, split(point[None])[0]),
            schema=self.schema.keeping([at for at in range(width) if at not in positions]),
        )
        if not self.zeros:
            return rest
        marks = jnp.where(self.marks("log_weights") == 0, 0, 1 + seen.marginals(point[None])[0])
        return rest.keeping_zeros(log_weights=self.zeros["log_weights"]._replace(marks=marks))

    def __repr__(self) -> str:
        return f"Mixture({self.num_components} components, {self.emission!r})"

    def _gaussian(self, wanted: str) -> Gaussian:
        if not isinstance(self.emission, Gaussian):
            raise JpgmError(
                f"{wanted}: it needs a Gaussian emission. In any query, a column of NaN is summed out."
            )
        return self.emission
