"""Checking the tables of weights from which a CRF is built."""

from collections.abc import Iterable, Mapping

from jax import Array

from jpgm.core.errors import JpgmError, TooLargeError
from jpgm.core.probabilities import as_numbers
from jpgm.core.types import Label, Numbers
from jpgm.data.alignment import axis_labels, by_label
from jpgm.data.vocabulary import Vocabulary, check_size, optional_vocabulary
from jpgm.models.crf.rules import Forbidden, Rules, forbidden_moves, masks_by_table
from jpgm.models.features.numeric import as_weights

MOST_LABELS = 2000
_BY_FEATURE, _BY_PAIR = ("state", "edge"), ("transition", "edge")


def read_tables(
    given: Mapping[str, Numbers | None], labels: Iterable[Label] | None, rules: Rules
) -> tuple[dict[str, Array | None], Vocabulary | None, Forbidden]:
    """The weights, the labels' names, and the moves that the rules or a weight of -inf forbid."""
    names = optional_vocabulary("labels", labels) or axis_labels("transition", given["transition"], 0)
    names = names or axis_labels("state", given["state"], 1)
    tables = {
        name: as_numbers(name, by_label(name, table, *[names] * (1 + (name == "transition"))))
        for name, table in given.items()
        if table is not None
    }
    sizes = [table.shape[-1] for name, table in tables.items() if table.ndim > (name in _BY_FEATURE)]
    if not (size := sizes[0] if sizes else len(names.names) if names else 0):
        raise JpgmError(
            "weights: give some that have an axis for the labels, such as `transition`, or `labels`."
        )
    for name, table in tables.items():
        by_feature, wanted = name in _BY_FEATURE, (size,) * (1 + (name in _BY_PAIR))
        if table.shape[by_feature:] != wanted and not (by_feature and table.ndim == 1):
            shape = ", ".join(["features"] * by_feature + list(map(str, wanted)))
            raise JpgmError(f"{name}: expected the shape [{shape}], got {list(table.shape)}.")
    check_num_labels(size)
    check_size("labels", names, size)
    mask = forbidden_moves(rules, names.names if names else range(size))
    weights = {
        name: as_weights(name, table, masks_by_table(mask).get(name)) for name, table in tables.items()
    }
    return dict.fromkeys(given) | weights, names, mask


def check_num_labels(size: int) -> None:
    if size > MOST_LABELS:
        raise TooLargeError(f"labels: there are {size:,} different ones, and the limit is {MOST_LABELS:,}.")
