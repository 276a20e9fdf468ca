"""Sampled topic proportions, with their errors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

_LARGEST_R_HAT = 1.1


@dataclass(frozen=True, repr=False, eq=False)
class Proportions:
    """Each document's posterior mean topic proportions. It indexes and converts like its `array`.

    `stderr` is the sampling error of that mean. `r_hat` is the largest of a document's topics.
    """

    array: Float[np.ndarray, "*document topic"]
    stderr: Float[np.ndarray, "*document topic"]
    r_hat: Float[np.ndarray, "*document"]

    @property
    def converged(self) -> Bool[np.ndarray, "*document"]:
        """For each document, whether its chains agree on every topic."""
        return self.r_hat <= _LARGEST_R_HAT

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype, copy=copy)

    def __getitem__(self, index: Any) -> Any:
        return self.array[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.array)

    def __len__(self) -> int:
        return len(self.array)

    def __repr__(self) -> str:
        unsettled = int(np.sum(~self.converged))
        verdict = (
            f"NOT converged in {unsettled:,} of {self.r_hat.size:,} documents" if unsettled else "converged"
        )
        largest = np.fmax.reduce(self.stderr, axis=None, initial=0)
        table = np.array2string(self.array, precision=3, suppress_small=True, threshold=200)
        return f"{table}\n{verdict}; largest stderr {largest:.2g}"
