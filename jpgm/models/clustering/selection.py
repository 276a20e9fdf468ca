"""Choosing the number of components by BIC."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic

from jpgm.core.display import html_paragraph
from jpgm.core.errors import listing, warn
from jpgm.learning.fit import Fit, Model

if TYPE_CHECKING:
    import pandas as pd

_ROWS_FOR_SPREAD = 16_000


@dataclass(frozen=True, repr=False)
class Selection(Generic[Model]):
    """`fits` and `table` go by the number of components."""

    model: Model
    fits: dict[int, Fit[Model]]
    table: "pd.DataFrame"

    def __repr__(self) -> str:
        return f"Selection({self.model!r})\n{self.table}"

    def _repr_html_(self) -> str:
        return self.table.round(1).to_html() + html_paragraph(f"chosen: {self.model!r}")


def choose(fits: dict[int, Fit[Any]], x: Any, sample_weight: Any) -> Selection[Any]:
    """A component that has shrunk onto a few points has a likelihood that says nothing, so it never wins."""
    import pandas as pd

    first = next(iter(fits.values())).model
    rows = first.em_task(x, None, sample_weight=sample_weight).table
    observed = rows[:: len(rows) // _ROWS_FOR_SPREAD + 1].encoded(first.emission.encode)
    table = pd.DataFrame(
        [
            {
                "parameters": fit.model.num_parameters,
                "bic": fit.model.bic(x, sample_weight=sample_weight),
                "converged": fit.converged,
                # However common a rounded value is, a component for it alone would fool BIC.
                "collapsed": fit.model.emission.has_collapsed(observed, 1.0),
            }
            for fit in fits.values()
        ],
        pd.Index(list(fits), name="components"),
    )
    # The two differ only in their penalty, so one pass over the rows gives both.
    table.insert(1, "aic", table.bic + table.parameters * (2 - math.log(rows.size)))
    best = table.sort_values(["collapsed", "bic"]).index[0]
    if table.sort_values("bic").collapsed.iloc[0]:
        warn(
            f"x: with {listing(table.index[table.collapsed])} components, one has no spread in some "
            f"direction, so BIC cannot judge the fit; chose {best}. Look for repeated rows, and for "
            "discrete or dependent columns."
        )
    return Selection(fits[best].model, fits, table)
