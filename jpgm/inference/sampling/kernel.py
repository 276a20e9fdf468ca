"""A NumPyro kernel around any sampler."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree
from numpyro.infer.mcmc import MCMCKernel

from jpgm.core.checks import as_typed_key
from jpgm.core.errors import JpgmError
from jpgm.core.tracing import to_device, value_check
from jpgm.inference.sampling.runner import Sampler

Draw = Mapping[str, Array]
Start = Callable[[PRNGKeyArray, int], PyTree]


class ChainState(NamedTuple):
    position: PyTree
    rng_key: PRNGKeyArray


class SamplerKernel(MCMCKernel):
    """Runs a sampler from `start(key, num_chains)`, under any NumPyro `chain_method`.

    `describe` turns one position into what `MCMC.get_samples` returns.
    """

    sample_field = "position"
    # ArviZ asks a kernel for the NumPyro model that it samples, if any.
    model = None

    def __init__(self, sampler: Sampler, start: Start, describe: Callable[[PyTree], Draw]) -> None:
        self._sampler, self._start, self._describe = to_device(sampler), start, describe

    def init(
        self, rng_key: Array, num_warmup: int, init_params: Draw | None, model_args: tuple, model_kwargs: dict
    ) -> ChainState:
        """Start the chains, as `MCMCKernel` requires."""
        keys = as_typed_key(rng_key)
        next_keys, key = _advance(keys)
        positions = self._start(key, keys.size)
        if init_params is not None:
            if not isinstance(init_params, Mapping):
                raise JpgmError("init_params: expected a dict like one draw of `MCMC.get_samples()`.")
            draws = init_params if keys.ndim else jax.tree.map(lambda leaf: leaf[None], init_params)
            positions = self._start_from(draws, positions)
        return ChainState(positions if keys.ndim else _only(positions), next_keys)

    def sample(self, state: ChainState, model_args: tuple, model_kwargs: dict) -> ChainState:
        """Take one step, as `MCMCKernel` requires."""
        next_keys, key = _advance(as_typed_key(state.rng_key))
        if next_keys.ndim:
            return ChainState(self._sampler.move(key, state.position), next_keys)
        positions = jax.tree.map(lambda leaf: leaf[None], state.position)
        return ChainState(_only(self._sampler.move(key, positions)), next_keys)

    def postprocess_fn(self, model_args: tuple, model_kwargs: dict) -> Callable[[PyTree], Draw]:
        """The function from a chain's position to its draw."""
        return self._describe

    def _start_from(self, draws: Draw, positions: PyTree) -> PyTree:
        """Move the chains to the user's draws, which have an axis for the chains."""
        raise NotImplementedError


def checked_ids(draws: Draw, name: str, shape: tuple[int, ...]) -> Array:
    ids = draws[name]
    if ids.dtype.kind not in "iu" or ids.shape != shape:
        raise JpgmError(
            f"init_params: expected {name!r} to hold ids of the shape {list(shape[1:])} for each chain, "
            f"got {ids.dtype} values of the shape {list(ids.shape[1:])}."
        )
    return ids


def valid_starts(valid: Bool[Array, " chain"], given: Array, own: Array, rule: str) -> Array:
    """Under `pmap` nothing can raise, so a chain keeps its own start in place of one that is not valid."""
    _check_starts(valid, rule)
    return jnp.where(valid.reshape(-1, *[1] * (own.ndim - 1)), given.astype(own.dtype), own)


@value_check
def _check_starts(valid: Bool[Array, " chain"], rule: str) -> None:
    if not valid.all():
        raise JpgmError(f"init_params: {rule}.")


def _only(positions: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[0], positions)


def _advance(keys: PRNGKeyArray) -> tuple[PRNGKeyArray, PRNGKeyArray]:
    """Return fresh keys in the shape NumPyro expects, and one to use now."""
    fresh = jax.random.split(keys.reshape(-1)[0], keys.size + 1)
    return fresh[1:].reshape(keys.shape), fresh[0]
