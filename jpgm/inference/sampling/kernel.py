"""A NumPyro kernel around any pure step."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, PRNGKeyArray
from numpyro.infer.mcmc import MCMCKernel

from jpgm.core.checks import as_typed_key
from jpgm.core.errors import JpgmError
from jpgm.core.tracing import has_tracers

# Moves all chains at once: they lie along the first axis of each array in the position.
Step = Callable[[PRNGKeyArray, Any], Any]


class ChainState(NamedTuple):
    position: Any
    rng_key: PRNGKeyArray


class StepKernel(MCMCKernel):
    """Runs `step(key, positions)` from `start(key, num_chains)`, under any NumPyro `chain_method`.

    `describe` turns one position into what `MCMC.get_samples` returns.
    """

    sample_field = "position"
    # ArviZ asks a kernel for the NumPyro model that it samples, if any.
    model = None

    def __init__(
        self,
        step: Step,
        start: Callable[[PRNGKeyArray, int], Any],
        describe: Callable[[Any], Any] = lambda position: position,
    ) -> None:
        self.step = step
        self.start = start
        self.describe = describe

    def init(
        self, rng_key: Array, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> ChainState:
        keys = as_typed_key(rng_key)
        next_keys, key = _advance(keys)
        positions = self.start(key, keys.size)
        if init_params is not None:
            if not isinstance(init_params, Mapping):
                raise JpgmError("init_params: expected a dict like one draw of `MCMC.get_samples()`.")
            draws = init_params if keys.ndim else jax.tree.map(lambda leaf: leaf[None], init_params)
            positions = self.start_from(draws, positions)
        return ChainState(positions if keys.ndim else _only(positions), next_keys)

    def start_from(self, draws: Mapping[str, Array], positions: Any) -> Any:
        """Move the chains to the user's draws, which have an axis for the chains."""
        raise JpgmError("init_params: this kernel chooses its own starts.")

    def sample(self, state: ChainState, model_args: Any, model_kwargs: Any) -> ChainState:
        next_keys, key = _advance(as_typed_key(state.rng_key))
        if next_keys.ndim:
            return ChainState(self.step(key, state.position), next_keys)
        positions = jax.tree.map(lambda leaf: leaf[None], state.position)
        return ChainState(_only(self.step(key, positions)), next_keys)

    def postprocess_fn(self, model_args: Any, model_kwargs: Any) -> Callable[[Any], Any]:
        return self.describe


def checked_ids(draws: Mapping[str, Array], name: str, shape: tuple[int, ...]) -> Array:
    ids = draws[name]
    if ids.dtype.kind not in "iu" or ids.shape != shape:
        raise JpgmError(
            f"init_params: expected {name!r} to hold ids of the shape {list(shape[1:])} for each chain, "
            f"got {ids.dtype} values of the shape {list(ids.shape[1:])}."
        )
    return ids


def valid_starts(valid: Bool[Array, " chain"], given: Array, own: Array, rule: str) -> Array:
    """Under `pmap` nothing can raise, so a chain keeps its own start in place of one that is not valid."""
    if not has_tracers(valid) and not valid.all():
        raise JpgmError(f"init_params: {rule}.")
    return jnp.where(valid.reshape(-1, *[1] * (own.ndim - 1)), given.astype(own.dtype), own)


def _only(positions: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[0], positions)


def _advance(keys: PRNGKeyArray) -> tuple[PRNGKeyArray, PRNGKeyArray]:
    """Return fresh keys in the shape NumPyro expects, and one to use now."""
    fresh = jax.random.split(keys.reshape(-1)[0], keys.size + 1)
    return fresh[1:].reshape(keys.shape), fresh[0]
