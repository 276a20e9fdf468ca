"""The result of `jpgm.compare`, and how it prints."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jpgm.core.display import html_paragraph, html_table, text_table
from jpgm.core.types import pd
from jpgm.data.results import Marginals, SampledMarginals


class Score(NamedTuple):
    """Errors are absolute, over the states of the unobserved variables. NaN means no answer."""

    method: str
    samples: int
    max_error: float
    mean_error: float
    coverage: float
    converged: bool
    seconds: float
    compile_seconds: float = 0.0


@dataclass(frozen=True, repr=False)
class Comparison:
    """`results` holds each method's marginals by label, and `notes` its blocks, kept draws or failure."""

    exact: Marginals
    results: dict[str, Marginals]
    scores: list[Score]
    curve: list[Score]
    notes: dict[str, str]

    def to_frame(self) -> "pd.DataFrame":
        """A row for each method: its errors, coverage of 95% intervals, convergence and times."""
        return pd.DataFrame(self.scores, columns=list(Score._fields)).set_index("method")

    @property
    def convergence(self) -> "pd.DataFrame":
        """Error against number of samples, from a separate run for each row."""
        return pd.DataFrame(self.curve, columns=list(Score._fields)).drop(columns="compile_seconds")

    def __repr__(self) -> str:
        curves = self._curve_table()
        curves = curves and f"largest error by number of samples\n{curves}"
        return "\n\n".join(filter(None, [text_table(self._cells()), curves, "\n".join(self._note_lines())]))

    def _repr_html_(self) -> str:
        return html_table(self._cells()) + "".join(map(html_paragraph, self._note_lines()))

    def _cells(self) -> list[list[str]]:
        header = ["method", "samples", "max error", "mean error", "in 95%", "converged"]
        return [[*header, "seconds", "compile s"]] + [
            [
                score.method,
                f"{score.samples:,}" if score.samples else "-",
                _number(score.max_error, ".5f"),
                _number(score.mean_error, ".5f"),
                _number(score.coverage, ".0%"),
                "yes" if score.converged else "NO",
                _number(score.seconds, ".3f"),
                _number(score.compile_seconds, ".2f"),
            ]
            for score in self.scores
        ]

    def _curve_table(self) -> str:
        points: dict[str, list[str]] = {}
        for score in self.curve:
            error = _number(score.max_error, ".4f")
            points.setdefault(score.method, []).append(f"{score.samples:,}: {error}")
        longest = max(map(len, points.values()), default=0)
        rows = [[label, *[""] * (longest - len(row)), *row] for label, row in points.items()]
        return text_table(rows)

    def _note_lines(self) -> list[str]:
        return [f"{label}: {note}" for label, note in self.notes.items()]


@dataclass(frozen=True, repr=False)
class TopicComparison(Comparison):
    """Each variable is a pair of tokens, whose topics are "different" or the "same"."""

    log_evidence: float

    @property
    def pairs(self) -> "pd.DataFrame":
        """The probability that each pair shares a topic: exact, and from each method with its error."""
        columns = {"exact": self.exact.to_array()}
        for label, result in self.results.items():
            assert isinstance(result, SampledMarginals)
            columns |= {label: result.to_array(), f"{label} stderr": result.stderr.to_array()}
        same = {label: np.asarray(values)[:, 1] for label, values in columns.items()}
        return pd.DataFrame(same, pd.Index(list(self.exact), name="share a topic"))

    def __repr__(self) -> str:
        return f"{text_table(self._pair_cells())}\n\n{super().__repr__()}"

    def _repr_html_(self) -> str:
        return html_table(self._pair_cells()) + super()._repr_html_()

    def _pair_cells(self) -> list[list[str]]:
        pairs = self.pairs
        rows = [[name, *map("{:.5f}".format, values)] for name, *values in pairs.itertuples()]
        return [[str(pairs.index.name), *pairs.columns], *rows]

    def _note_lines(self) -> list[str]:
        return [f"log evidence: {self.log_evidence:.6f}", *super()._note_lines()]


def _number(value: float, style: str) -> str:
    return "-" if math.isnan(value) else format(value, style)
