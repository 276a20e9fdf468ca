"""A NumPyro kernel around any pure step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array
from jaxtyping import PRNGKeyArray
from numpyro.infer.mcmc import MCMCKernel

from jpgm.core.checks import as_typed_key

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
        return ChainState(positions if keys.ndim else _only(positions), next_keys)

    def sample(self, state: ChainState, model_args: Any, model_kwargs: Any) -> ChainState:
        next_keys, key = _advance(as_typed_key(state.rng_key))
        if next_keys.ndim:
            return ChainState(self.step(key, state.position), next_keys)
        positions = jax.tree.map(lambda leaf: leaf[None], state.position)
        return ChainState(_only(self.step(key, positions)), next_keys)

    def postprocess_fn(self, model_args: Any, model_kwargs: Any) -> Callable[[Any], Any]:
        return self.describe


def _only(positions: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[0], positions)


def _advance(keys: PRNGKeyArray) -> tuple[PRNGKeyArray, PRNGKeyArray]:
    """Return fresh keys in the shape NumPyro expects, and one to use now."""
    fresh = jax.random.split(keys.reshape(-1)[0], keys.size + 1)
    return fresh[1:].reshape(keys.shape), fresh[0]
