"""Data, priors and the objective for fitting a chain model, on chunks of packed sequences."""

from collections.abc import Collection
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from jpgm.core import probabilities
from jpgm.core.errors import JpgmError, NoDataError
from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import is_traced
from jpgm.inference.chain import in_time
from jpgm.inference.chain.packing import pack
from jpgm.inference.chain.running import gather
from jpgm.inference.chain.scores import PerStep, Scores
from jpgm.learning.fit import Prior, check_frozen, partial_sums
from jpgm.learning.task import least
from jpgm.models.hmm.learning.counting import check_prior
from jpgm.models.hmm.mapped import Batch, MappedWindows, is_long_and_mapped

PARTS = ("initial", "transition", "emission")


class Objective(Pytree):
    """`share` is the emission pseudocount that each step carries, and the last two are as in `Scores`."""

    prior: dict[str, float]
    share: float | None
    frozen: frozenset[str] = static()
    scalable: bool | None = static(default=None)
    parallel: bool | None = static(default=None)

    def scores(self, model: Any, batch: Batch) -> Scores:
        return model.scores(batch.values, batch.restart).replace(
            scalable=self.scalable, parallel=self.parallel
        )

    def terms(self, model: Any, batch: Batch, log_sums: PerStep) -> Float[Array, " part"]:
        if self.share is not None:
            log_sums = log_sums + self.share * model.prior_terms(batch.values[0], log_sums.shape)
        return partial_sums(log_sums, batch.real)

    def log_prior(self, model: Any) -> Array:
        initial = probabilities.log_dirichlet(model.log_initial, self.prior["initial"])
        transition = probabilities.log_dirichlet(model.log_transition, self.prior["transition"])
        return initial + transition + model.emission_log_prior(self.prior["emission"])

    def keep_frozen(self, old: Any, new: Any) -> Any:
        fields = {"initial": "log_initial", "transition": "log_transition", "emission": old.emission_field}
        return new.replace(
            **{fields[part]: getattr(old, fields[part]) for part in self.frozen if fields[part]}
        )


class Training:
    """Checked and packed data, for `together` models at a time.

    With `may_stay_mapped`, a long memory-mapped sequence has `windows` in place of `batches`.
    """

    def __init__(
        self,
        model: Any,
        x: Any,
        hidden: Any,
        prior: Prior | None,
        frozen: Collection[str],
        together: int = 1,
        may_stay_mapped: bool = False,
    ) -> None:
        self._x, self.width, frozen = (
            model.steps(x),
            together * model.numbers_per_step,
            check_frozen(frozen, PARTS),
        )
        if is_traced(model, self._x.values):
            raise JpgmError(
                "model: fitting checks its progress on the host, so it cannot run under jit, vmap or grad."
            )
        self.windows = MappedWindows(model, x, hidden) if may_stay_mapped and is_long_and_mapped(x) else None
        self.batches: list[Batch] = []
        if self.windows:
            self.size = self.windows.count_observed()
        else:
            steps = model.chains(self._x, hidden).x
            self.size = model.count_observed(steps.values)
            for chunk in pack(steps.layout, self.width):
                batch = Batch(gather(steps.values, chunk, np), chunk.restart, chunk.step < steps.layout.total)
                self.batches.append(jax.tree.map(np.ascontiguousarray, batch))
        if not self.size:
            raise NoDataError("x: it has no observed step to learn from.")
        given = vars(check_prior(prior))
        counts = {part: 0.0 if part in frozen else float(given[part]) for part in PARTS}
        self.objective = Objective(counts, None, frozen, parallel=in_time.CHOICE.get())
        self.belong_to(self.size)

    def belong_to(self, size: float) -> None:
        self.objective = self.objective.replace(share=self.objective.prior["emission"] / size or None)

    def begin(self, model: Any) -> Any:
        if "emission" in self.objective.frozen:
            return model
        return (
            least(map(model.for_data, self.windows.stretches())) if self.windows else model.for_data(self._x)
        )

    def finish(self, model: Any) -> Any:
        return model if "emission" in self.objective.frozen else model.learnt()
