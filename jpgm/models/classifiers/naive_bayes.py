"""The naive Bayes classifier."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from jpgm.core import probabilities
from jpgm.core.checks import check_not_negative, log_on_host
from jpgm.core.errors import JpgmError, listing
from jpgm.core.pytree import parameter, static
from jpgm.core.tracing import has_tracers, numpy_for
from jpgm.core.zeros import Zeros
from jpgm.data.alignment import axis_labels
from jpgm.data.arrays import is_frame
from jpgm.data.categories import MOST_CLASSES, survey, to_ids
from jpgm.data.schema import Schema
from jpgm.data.table import Table, for_each_row
from jpgm.data.text.tokeniser import Tokeniser
from jpgm.data.vocabulary import Label, Vocabulary, check_size, optional_vocabulary
from jpgm.emissions.base import Emission
from jpgm.learning.em import MAX_ITERATIONS, TOLERANCE, run_em
from jpgm.learning.fit import Fit
from jpgm.models.clustering import families
from jpgm.models.clustering.base import SMOOTHING, Components
from jpgm.models.clustering.labelled import fit_to_labels
from jpgm.models.clustering.training import MixtureTask, Settings
from jpgm.runtime import processes


class NaiveBayes(Components):
    """P(label | x) is in proportion to class_prior[label] * P(x | label)."""

    label_names: Vocabulary | None = static()

    weights_name: ClassVar[str] = "class_prior"
    widens_constants: ClassVar[bool] = True

    def __init__(self, class_prior: Any, emission: Emission, labels: Iterable[Label] | None = None) -> None:
        if isinstance(class_prior, Mapping) and not has_tracers(class_prior):
            import pandas as pd

            class_prior = pd.Series(class_prior)
        names = optional_vocabulary("labels", labels)
        names = names or axis_labels("emission", getattr(emission, "pandas_table", None), 0)
        names = names or axis_labels("class_prior", class_prior, 0)
        super().__init__(class_prior, emission, names)
        vars(self).update(label_names=check_size("labels", names, emission.num_states))

    @classmethod
    def estimate(
        cls,
        x: Any,
        labels: Any,
        *,
        emission: Any = None,
        smoothing: float = SMOOTHING,
        class_prior: Any = None,
        sample_weight: Any = None,
        tokeniser: Tokeniser | None = None,
        num_labels: int | None = None,
        **options: Any,
    ) -> Self:
        """Learn from labelled rows. `emission` is a family, or a dict of them by column.

        `class_prior` is "uniform", or probabilities in order or by label; by default it is learnt.
        """
        blank, table = cls._blank(
            x, labels, emission, sample_weight, tokeniser, num_labels, options, merge=False
        )
        if len(unlabelled := np.flatnonzero(np.asarray(table.known) < 0)):
            raise JpgmError(
                f"labels: row {table.numbers[unlabelled[0]]} has none, or -1; "
                "labels are names, or ids from 0. NaiveBayes.fit learns from unlabelled rows too."
            )
        return blank._counted(table, smoothing, class_prior)

    @classmethod
    def fit(
        cls,
        x: Any,
        labels: Any,
        *,
        emission: Any = None,
        smoothing: float = SMOOTHING,
        class_prior: Any = None,
        sample_weight: Any = None,
        tokeniser: Tokeniser | None = None,
        num_labels: int | None = None,
        max_iterations: int = MAX_ITERATIONS,
        tolerance: float = TOLERANCE,
        **options: Any,
    ) -> Fit[Self]:
        """Like `estimate`, and then by EM from the unlabelled rows too, whose label is None, NaN or -1."""
        blank, table = cls._blank(
            x, labels, emission, sample_weight, tokeniser, num_labels, options, merge=True
        )
        labelled = table.labelled()
        if len(np.unique(np.asarray(labelled.known))) < 2:
            raise JpgmError("labels: expected rows of at least two labels; -1 marks an unlabelled row.")
        start = blank._counted(labelled, smoothing, class_prior)
        settings = Settings.checked(smoothing, () if class_prior is None else ("weights",))
        return run_em(MixtureTask(start, table, settings), [start], max_iterations, tolerance)[0]

    @parameter
    def class_prior(self) -> Any:
        """P(label), in the order of `labels`."""
        return self.exponentiated("log_weights")

    @property
    def labels(self) -> tuple[Label, ...] | None:
        """The labels, or None if they are only ids."""
        return self.label_names.names if self.label_names else None

    @property
    def num_labels(self) -> int:
        return self.log_weights.shape[-1]

    def decide(self, x: Any, cost: Any) -> Any:
        """The label of least expected cost, where cost[true, chosen] is a matrix or a dict keyed by pairs.

        In a dict, a mistake that is not listed costs 1 and a right answer 0.
        """
        logs, table = self._log_marginals(x)
        costs = self._costs(cost)
        xp = numpy_for(logs, costs)
        posterior = xp.exp(logs if xp is not np else logs.astype(float))
        risks = posterior @ costs if xp is np else xp.matmul(posterior, costs, precision="highest")
        return self._best(xp.where(xp.isnan(logs), np.nan, -risks), table)

    def ready_for(self, table: Table) -> Self:
        emission = self.emission.for_data(table.ragged)
        if not emission.settles_at_once(table.ragged) and len(labelled := table.labelled()):
            fitted = fit_to_labels(emission, labelled, SMOOTHING)
            emission = emission.widened(self._totals(labelled), fitted)
        return self.replace(emission=emission)

    def __repr__(self) -> str:
        labels = listing(self.labels, 6) if self.labels else f"{self.num_labels} labels"
        return f"NaiveBayes({labels}; {self.emission!r})"

    @property
    def _label_names(self) -> Vocabulary | None:
        return self.label_names

    @classmethod
    def _blank(
        cls,
        x: Any,
        labels: Any,
        emission: Any,
        sample_weight: Any,
        tokeniser: Any,
        size: Any,
        options: Any,
        merge: bool,
    ) -> tuple[Self, Table]:
        processes.check_alone()
        schema, table = Schema.learn(x, tokeniser, families.counts_words(emission), merge)
        known = table.weighted(None).labels("labels", labels)
        names, size = survey("labels", known, size, "num_labels", MOST_CLASSES)
        ids = to_ids("labels", known, names, size)
        table = dataclasses.replace(table, known=ids).for_training(sample_weight)
        if emission is None and families.holds_only_whole_numbers(table):
            raise JpgmError(
                "emission: whole numbers could be counts, categories or measurements; "
                "name jpgm.Multinomial, jpgm.Bernoulli, jpgm.Categorical or jpgm.Gaussian."
            )
        blank, table = families.blank_for(table, emission, size, "diagonal", options)
        return cls(np.full(size, 1 / size), blank).replace(schema=schema, label_names=names), table

    def _counted(self, table: Table, smoothing: float, class_prior: Any) -> Self:
        check_not_negative("smoothing", smoothing)
        totals, zeros = self._totals(table), None
        if class_prior is None or (isinstance(class_prior, str) and class_prior == "uniform"):
            shares = totals if class_prior is None else np.sign(totals)
            log_weights = probabilities.as_leaf(log_on_host(shares / shares.sum()))
        else:
            log_weights = probabilities.to_log_table(
                "class_prior", self._in_order(class_prior), (self.num_labels,)
            )
            zeros = Zeros.of_rows(self._in_order(class_prior))
        emission = fit_to_labels(self.emission.for_data(table.ragged), table, float(smoothing))
        model = self.replace(log_weights=log_weights, emission=emission.widened(totals, emission).learnt())
        return model.keeping_zeros(log_weights=zeros)

    def _totals(self, table: Table) -> Any:
        return np.bincount(np.asarray(table.known), table.shares, self.num_labels)

    def _ids(self, where: str, labels: Iterable[Any]) -> Any:
        listed = list(labels)
        ids = to_ids(where, for_each_row(where, listed, len(listed)), self.label_names, self.num_labels)
        if (ids < 0).any():
            raise JpgmError(f"{where}: {listed[ids.argmin()]!r} is not a label.")
        return ids

    def _in_order(self, class_prior: Any) -> Any:
        if isinstance(class_prior, str):
            raise JpgmError(f"class_prior: expected 'uniform' or probabilities, got {class_prior!r}.")
        if not hasattr(class_prior, "keys"):
            return class_prior
        given = dict(
            zip(
                self._ids("class_prior", class_prior.keys()).tolist(), dict(class_prior).values(), strict=True
            )
        )
        if self.labels and (absent := [name for at, name in enumerate(self.labels) if at not in given]):
            raise JpgmError(f"class_prior: there is none for {listing(absent)}.")
        return [given.get(label, 0) for label in range(self.num_labels)]

    def _costs(self, cost: Any) -> Any:
        size = self.num_labels
        if is_frame(cost) and not (
            self.labels and list(cost.index) == list(cost.columns) == list(range(size))
        ):
            cost = cost.stack().to_dict()
        if isinstance(cost, dict):
            if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in cost):
                raise JpgmError("cost: each key is a pair of the true label and the one chosen.")
            given = {tuple(self._ids("cost", pair).tolist()): value for pair, value in cost.items()}
            cost = [
                [given.get((true, chosen), float(true != chosen)) for chosen in range(size)]
                for true in range(size)
            ]
        costs = probabilities.as_numbers("cost", cost)
        if costs.shape != (size, size) or not (has_tracers(costs) or np.isfinite(costs).all()):
            raise JpgmError(
                f"cost: expected finite numbers of the shape [{size}, {size}], by true and chosen label."
            )
        return costs
