"""Choosing the number of components by BIC."""

import math
from dataclasses import dataclass
from typing import Any, Generic

from jpgm.core.display import html_paragraph
from jpgm.core.errors import JpgmError, listing, warn
from jpgm.core.tracing import value_check
from jpgm.core.types import pd
from jpgm.data.samples import Given
from jpgm.learning.fit import Fit, Model
from jpgm.runtime.datasets import Dataset

_ROWS_FOR_SPREAD = 16_000


@dataclass(frozen=True, repr=False)
class Selection(Generic[Model]):
    """What `Mixture.select` returns.

    Attributes:
        model: The model with the lowest BIC, among those that have not collapsed.
        fits: The `Fit` for each number of components.
        table: For each number: its parameters, AIC and BIC, and whether it converged or collapsed.
    """

    model: Model
    fits: dict[int, Fit[Model]]
    table: "pd.DataFrame"

    def __repr__(self) -> str:
        return f"Selection({self.model!r})\n{self.table}"

    def _repr_html_(self) -> str:
        return self.table.round(1).to_html() + html_paragraph(f"chosen: {self.model!r}")


@value_check
def check_weights_count_rows(size: float, is_weighted: bool) -> None:
    if is_weighted and size < 2:
        raise JpgmError(f"sample_weight: BIC counts them as rows, and they add up to only {size:g}.")


def choose(fits: dict[int, Fit[Any]], data: Dataset[Given], sample: Given) -> Selection[Any]:
    """A component that has shrunk onto a few points has a likelihood that says nothing, so it never wins."""
    first = next(iter(fits.values())).model
    seen = first._table(sample.x).for_training(sample.sample_weight)
    observed = seen[:: len(seen) // _ROWS_FOR_SPREAD + 1].encoded(first.emission.encode)
    rows = []
    for fit in fits.values():
        model, count = fit.model, fit.model.num_parameters
        total, size = data.read(model._log_likelihood).sum(tuple)
        check_weights_count_rows(size, sample.sample_weight is not None)
        # However common a rounded value is, a component for it alone would fool BIC.
        collapsed = model.emission.has_collapsed(observed, 1.0)
        aic, bic = 2 * count - 2 * total, count * math.log(size) - 2 * total
        rows.append((count, aic, bic, fit.converged, collapsed))
    columns = ["parameters", "aic", "bic", "converged", "collapsed"]
    table = pd.DataFrame(rows, pd.Index(list(fits), name="components"), columns)
    best = table.sort_values(["collapsed", "bic"]).index[0]
    if table.sort_values("bic").collapsed.iloc[0]:
        warn(
            f"x: with {listing(table.index[table.collapsed])} components, one has no spread in some "
            f"direction, so BIC cannot judge the fit; chose {best}. Look for repeated rows, and for "
            "discrete or dependent columns."
        )
    return Selection(fits[best].model, fits, table)
