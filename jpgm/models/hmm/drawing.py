"""Drawing state paths from a chain."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray

from jpgm.core.checks import check_count, check_key
from jpgm.core.tracing import reshaped
from jpgm.learning.fit import Model
from jpgm.runtime.padding import round_up_to_power_of_two


def draw(
    finish: Callable[[Model, PRNGKeyArray, Array], tuple[Array, ...]],
    model: Model,
    key: PRNGKeyArray,
    length: int,
    num_samples: int | None,
    extra: tuple[int, ...],
) -> list[Array]:
    """Draw paths, and let `finish` add to them. Result i has `length + extra[i]` steps."""
    length = check_count("length", length, least=0)
    count = 1 if num_samples is None else check_count("num_samples", num_samples, least=0)
    # Rounded sizes share compiled programs.
    shape = (round_up_to_power_of_two(count), round_up_to_power_of_two(max(length, 16)) + max(extra))
    results = _draw(finish, model, check_key(key), shape)
    rows = 0 if num_samples is None else slice(count)
    return [
        reshaped(result, (rows, slice(length + more))) for result, more in zip(results, extra, strict=True)
    ]


@jax.jit(static_argnums=(0, 3))
def _draw(finish: Callable[..., Any], model: Any, key: PRNGKeyArray, shape: tuple[int, int]) -> Any:
    path_key, key = jax.random.split(key)
    # The row after the transitions is where every path starts.
    rows = lax.stop_gradient(jnp.concatenate([model.log_transition, model.log_initial[None]]))

    def step(state: Int[Array, " path"], key: PRNGKeyArray) -> tuple[Array, Array]:
        state = jax.random.categorical(key, rows[state]).astype(jnp.int32)
        return state, state

    start = jnp.full(shape[0], len(rows) - 1, jnp.int32)
    return finish(model, key, lax.scan(step, start, jax.random.split(path_key, shape[1]))[1].T)
