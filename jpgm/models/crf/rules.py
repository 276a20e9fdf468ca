"""Forbidden moves between labels, and the schemes that mark spans."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
from jaxtyping import Bool

from jpgm.core.errors import JpgmError, listing
from jpgm.core.types import Label

# Rows are the label before and columns the label after. The last of each is the edge of the sequence.
Forbidden = Bool[np.ndarray, "label_or_start label_or_stop"]
# "BIO", "BMES", a mask, or pairs (before, after) with None for the start or the end.
Rules: TypeAlias = str | np.ndarray | Iterable[tuple[Label | None, Label | None]] | None

_ROLES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}


def split_label(label: str) -> tuple[str, str] | None:
    """A span label's role (B, I, E, S or O) and its type, as in B-NP. Any other label gives None."""
    if label.upper() == "O":
        return "O", ""
    role = _ROLES.get(label[:1].upper())
    return (role, label[2:]) if role and label[1:2] in ("", "-", "_") else None


def forbidden_moves(rules: Rules, labels: Sequence[Label]) -> Forbidden:
    if isinstance(rules, str):
        return _by_scheme(rules.upper(), labels)
    ids = {label: index for index, label in enumerate([*labels, None])}
    forbidden = np.zeros((len(ids), len(ids)), bool)
    if getattr(rules, "dtype", None) == np.bool_ and np.shape(rules) == forbidden.shape:
        return np.array(rules)
    if rules is not None and not isinstance(rules, Iterable):
        raise JpgmError(f"forbidden: expected 'BIO', 'BMES' or a list of pairs, got {rules!r}.")
    for pair in () if rules is None else rules:
        if not isinstance(pair, tuple | list) or len(pair) != 2 or not all(label in ids for label in pair):
            raise JpgmError(
                f"forbidden: expected pairs of None and the labels {listing(labels)}; got {pair!r}."
            )
        forbidden[ids[pair[0]], ids[pair[1]]] = True
    return forbidden


def masks_by_table(forbidden: Forbidden) -> dict[str, np.ndarray]:
    """Views of the mask, each shaped like the weights that it overrules."""
    return {"start": forbidden[-1, :-1], "transition": forbidden[:-1, :-1], "stop": forbidden[:-1, -1]}


def _by_scheme(scheme: str, labels: Sequence[Label]) -> Forbidden:
    if scheme not in ("BIO", "BMES"):
        raise JpgmError(f"forbidden: expected 'BIO', 'BMES' or a list of pairs, got {scheme!r}.")
    parts = []
    for label in labels:
        part = split_label(label) if isinstance(label, str) else None
        if part is None or (scheme == "BIO" and part[0] in "ES"):
            raise JpgmError(f"forbidden: {scheme} rules need labels such as B-NP, and one is {label!r}.")
        parts.append(part)
    roles, kinds = np.array([*parts, ("O", "")]).T
    opens, continues = np.isin(roles, ["B", "I"])[:, None], np.isin(roles, ["I", "E"])[None]
    joins = opens & continues & (kinds[:, None] == kinds[None])
    return ~joins & (continues if scheme == "BIO" else continues | opens)
