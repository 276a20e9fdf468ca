"""Tables of probabilities, stored as logarithms, with distributions along the last axis."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from jpgm.core.checks import as_real_array, first_improper_row, log_on_host
from jpgm.core.errors import JpgmError
from jpgm.core.tracing import float_dtype, has_tracers, to_device

LogTable = Float[Array, "*row outcome"]


def as_numbers(name: str, value: Any) -> Any:
    """A traced array, or else float64 on the host."""
    return jnp.asarray(value, float_dtype()) if has_tracers(value) else as_real_array(name, value)


def as_leaf(array: Any) -> Array:
    return array if has_tracers(array) else to_device(np.asarray(array).astype(float_dtype()))


def to_log_table(name: str, value: Any, shape: tuple[int | str, ...]) -> LogTable:
    """Check and renormalise probabilities, and take logs. A word in `shape` stands for any size."""
    table = as_numbers(name, value)
    fits = table.ndim == len(shape) and all(
        isinstance(want, str) or want == size for want, size in zip(shape, table.shape, strict=True)
    )
    if not fits or not table.size:
        raise JpgmError(
            f"{name}: expected the shape [{', '.join(map(str, shape))}], got {list(table.shape)}."
        )
    if has_tracers(table):
        return safe_log(table / table.sum(axis=-1, keepdims=True))
    if improper := first_improper_row(table.reshape(-1, table.shape[-1])):
        row = ", ".join(map(str, np.unravel_index(improper[0], table.shape[:-1])))
        raise JpgmError(f"{name}: {f'row {row}' if row else 'it'} {improper[1]}.")
    return as_leaf(log_on_host(table / table.sum(axis=-1, keepdims=True)))


def from_log_table(logs: Any) -> Any:
    """Outside a trace this is NumPy float64, which can hold 1e-60."""
    return jnp.exp(logs) if has_tracers(logs) else np.exp(np.asarray(logs, np.float64))


def safe_log(values: Float[Array, "..."]) -> Float[Array, "..."]:
    """A logarithm whose gradient at zero is zero, not NaN."""
    return jnp.where(values == 0, -jnp.inf, jnp.log(jnp.where(values == 0, 1, values)))


def refit(logs: LogTable, counts: Float[Array, "*row outcome"], pseudocount: Any) -> LogTable:
    """Normalise counts. Zeros stay zero, and a row without data stays as it was."""
    counts = jnp.where(logs > -jnp.inf, counts + pseudocount, 0)
    totals = counts.sum(axis=-1, keepdims=True)
    return jnp.where(totals > 0, safe_log(counts / jnp.where(totals > 0, totals, 1)), logs)


def log_dirichlet(logs: LogTable, pseudocount: Any) -> Float[Array, ""]:
    """The penalty under which `refit` is the best table, up to a constant."""
    return pseudocount * jnp.where(logs > -jnp.inf, logs, 0).sum()


def moved(logs: LogTable, step: LogTable) -> LogTable:
    return jax.nn.log_softmax(logs + step)


def count_free(logs: LogTable) -> int:
    """Zeros count too, since one that was learnt cannot be told from one that was fixed."""
    return logs.size - logs.size // logs.shape[-1]


def draw_from_rows(
    key: PRNGKeyArray, logs: Float[Array, "row outcome"], rows: Int[Array, " draw"]
) -> Int[Array, " draw"]:
    """Draw an outcome from each of the rows named, in memory that does not grow with draws x outcomes."""

    def draw(key_and_row: tuple[PRNGKeyArray, Array]) -> Array:
        return jax.random.categorical(key_and_row[0], logs[key_and_row[1]]).astype(jnp.int32)

    return jax.lax.map(
        draw, (jax.random.split(key, len(rows)), rows), batch_size=max(2**18 // logs.shape[1], 1)
    )
