"""Reporting evidence that has no posterior."""

import numpy as np
from jaxtyping import Bool

from jpgm.core.errors import ImpossibleEvidenceError, listing, warn


def report_impossible(
    impossible: Bool[np.ndarray, " row"],
    batched: bool,
    reason: str = "has probability zero",
    unit: str = "row",
) -> None:
    """Raise for a single case. In a batch the other rows are still worth having, so warn."""
    if not impossible.any():
        return
    if not batched:
        raise ImpossibleEvidenceError(f"evidence: it {reason}, so there is no posterior.")
    rows = f"{unit}{'s' * int(impossible.sum() > 1)} {listing(np.flatnonzero(impossible))}"
    warn(f"evidence: it {reason} in {rows}; the result there is NaN or -1.")
