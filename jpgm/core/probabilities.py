"""Tables of probabilities, stored as logarithms, with distributions along the last axis."""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jpgm.core.aligned import aligned_empty
from jpgm.core.checks import as_real_array, first_improper_row
from jpgm.core.errors import JpgmError, listing
from jpgm.core.namespace import namespace
from jpgm.core.tracing import AnyArray, float_dtype, in_float64, numpy_for, to_device, value_check
from jpgm.core.types import Numbers

LogTable = Float[Array, "*row outcome"]


def as_numbers(name: str, value: Numbers) -> Any:
    """A traced array, or else float64 on the host."""
    return as_real_array(name, value, numpy_for(value))


def as_leaf(array: AnyArray | float) -> Array:
    """A parameter as a model stores it: on the device, in JAX's default floats."""
    if numpy_for(array) is not np:
        return to_device(jnp.asarray(array).astype(float_dtype()))
    copy = aligned_empty(np.shape(array), float_dtype())
    copy[...] = array
    return to_device(copy)


def to_log_table(name: str, value: Numbers, shape: tuple[int | str, ...]) -> LogTable:
    """Check and renormalise probabilities, and take logs. A word in `shape` stands for any size."""
    table = as_numbers(name, value)
    fits = (isinstance(want, str) or want == size for want, size in zip(shape, table.shape, strict=True))
    if table.ndim != len(shape) or not all(fits) or not table.size:
        raise JpgmError(f"{name}: expected the shape [{listing(shape)}], got {list(table.shape)}.")
    _check_distributions(name, table)
    return as_leaf(safe_log(table / table.sum(axis=-1, keepdims=True), numpy_for(table)))


@value_check
def _check_distributions(name: str, table: Float[np.ndarray, "*row outcome"]) -> None:
    if improper := first_improper_row(table.reshape(-1, table.shape[-1])):
        row = ", ".join(map(str, np.unravel_index(improper[0], table.shape[:-1])))
        raise JpgmError(f"{name}: {f'row {row}' if row else 'it'} {improper[1]}.")


def from_log_table(logs: AnyArray) -> Any:
    """Outside a trace this is NumPy float64, which can hold 1e-60."""
    return numpy_for(logs).exp(in_float64(logs))


def safe_log(values: Float[AnyArray, "..."], xp: ModuleType = jnp) -> Float[Array, "..."]:
    """A logarithm whose gradient at zero is zero, not NaN."""
    return xp.where(values == 0, -xp.inf, xp.log(xp.where(values == 0, 1, values)))


def refit(logs: LogTable, counts: Float[Array, "*row outcome"], pseudocount: ArrayLike) -> LogTable:
    """The M-step: normalise counts. Zeros stay zero, and a row without data stays as it was."""
    xp = namespace(logs, counts)
    counts = xp.where(logs > -np.inf, counts + pseudocount, 0)
    totals = counts.sum(axis=-1, keepdims=True)
    return xp.where(totals > 0, safe_log(counts / xp.where(totals > 0, totals, 1), xp), logs)


def log_dirichlet(logs: LogTable, pseudocount: ArrayLike) -> Float[Array, ""]:
    """The log prior, up to a constant, under which `refit` gives the MAP estimate."""
    return namespace(logs).where(logs > -np.inf, logs, 0).sum() * pseudocount


def moved(logs: LogTable, step: LogTable) -> LogTable:
    """The table after an unconstrained step on its logits."""
    return jax.nn.log_softmax(logs + step)


def count_free(logs: LogTable) -> int:
    """The number of free parameters. Zeros count, since a learnt one looks like a fixed one."""
    return logs.size - logs.size // logs.shape[-1]


def draw_from_rows(
    key: PRNGKeyArray, logs: Float[Array, "row outcome"], rows: Int[Array, " draw"]
) -> Int[Array, " draw"]:
    """Draw an outcome from each of the rows named, in memory that does not grow with draws x outcomes."""

    def draw(key_and_row: tuple[PRNGKeyArray, Array]) -> Array:
        return jax.random.categorical(key_and_row[0], logs[key_and_row[1]]).astype(jnp.int32)

    keys = jax.random.split(key, len(rows))
    return jax.lax.map(draw, (keys, rows), batch_size=max(2**18 // logs.shape[1], 1))
