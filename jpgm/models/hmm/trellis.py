"""The tables of the textbook algorithms."""

from typing import Any, NamedTuple

from jaxtyping import Array, Float, Int

from jpgm.core.display import shown_briefly
from jpgm.core.probabilities import from_log_table


@shown_briefly
class Trellis(NamedTuple):
    """Alpha, beta and delta are unscaled, so on a long sequence only their logs are of use.

    psi[t, j] is the best state before j at step t, and -1 at the first step.
    """

    log_alpha: Float[Array, "time state"]
    log_beta: Float[Array, "time state"]
    gamma: Float[Array, "time state"]
    xi: Float[Array, "time-1 state state"]
    log_delta: Float[Array, "time state"]
    psi: Int[Array, "time state"]

    @property
    def alpha(self) -> Any:
        return from_log_table(self.log_alpha)

    @property
    def beta(self) -> Any:
        return from_log_table(self.log_beta)

    @property
    def delta(self) -> Any:
        return from_log_table(self.log_delta)
