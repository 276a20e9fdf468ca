"""A NumPyro kernel around any pure step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array
from jaxtyping import PRNGKeyArray
from numpyro.infer.mcmc import MCMCKernel

from jpgm.core.checks import as_typed_key

# Moves all chains at once: they lie along the first axis of the position.
Step = Callable[[PRNGKeyArray, Array], Array]


class ChainState(NamedTuple):
    position: Array
    rng_key: PRNGKeyArray


class StepKernel(MCMCKernel):
    """Runs `step(key, positions)` from `start(key, num_chains)`, under any NumPyro `chain_method`.

    `describe` turns one position into what `MCMC.get_samples` returns.
    """

    sample_field = "position"

    def __init__(
        self,
        step: Step,
        start: Callable[[PRNGKeyArray, int], Array],
        describe: Callable[[Array], Any] = lambda position: position,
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
        return ChainState(positions if keys.ndim else positions[0], next_keys)

    def sample(self, state: ChainState, model_args: Any, model_kwargs: Any) -> ChainState:
        next_keys, key = _advance(as_typed_key(state.rng_key))
        if next_keys.ndim:
            return ChainState(self.step(key, state.position), next_keys)
        return ChainState(self.step(key, state.position[None])[0], next_keys)

    def postprocess_fn(self, model_args: Any, model_kwargs: Any) -> Callable[[Array], Any]:
        return self.describe


def _advance(keys: PRNGKeyArray) -> tuple[PRNGKeyArray, PRNGKeyArray]:
    """Return fresh keys in the shape NumPyro expects, and one to use now."""
    fresh = jax.random.split(keys.reshape(-1)[0], keys.size + 1)
    return fresh[1:].reshape(keys.shape), fresh[0]
