"""Running chains in compiled segments, keeping only how often each visited each state."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int, PRNGKeyArray
from numpyro.infer import MCMC

from jpgm.core.progress import progress
from jpgm.mcmc.kernel import Step, StepKernel

SEGMENT = 25


class Chains:
    """Chains that move by `step`, a callable pytree. Indicator i is `position[site[i]] == value[i]`."""

    def __init__(
        self,
        step: Step,
        key: PRNGKeyArray,
        positions: Int[Array, "chain site"],
        site: Int[np.ndarray, " indicator"],
        value: Int[np.ndarray, " indicator"],
    ) -> None:
        self.step, self._key, self._positions = step, key, positions
        self._indicators = jax.device_put((site, value))

    def count(self, num_steps: int) -> Int[np.ndarray, "chain indicator"]:
        """Take `num_steps` steps, and count the steps after which each indicator held."""
        counts = np.zeros((len(self._positions), len(self._indicators[0])), np.int64)
        for done in progress(range(0, num_steps, SEGMENT), "sampling"):
            wanted = np.int32(min(SEGMENT, num_steps - done))
            self._key, self._positions, seen = _segment(
                self.step, self._key, self._positions, self._indicators, wanted
            )
            counts += np.asarray(seen)
        return counts


# `MCMC.run` compiles afresh on every call, unless it is itself inside a compiled function.
@jax.jit
def _segment(
    step: Step, key: PRNGKeyArray, positions: Array, indicators: tuple[Array, Array], wanted: Array
) -> tuple[PRNGKeyArray, Array, Array]:
    key, next_key = jax.random.split(key)
    kernel = StepKernel(step, lambda key, num_chains: positions)
    mcmc = MCMC(
        kernel,
        num_warmup=0,
        num_samples=SEGMENT,
        num_chains=len(positions),
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(key)
    draws = mcmc.get_samples(group_by_chain=True)
    site, value = indicators
    held = (draws.T[site] == value[:, None, None]) & (jnp.arange(SEGMENT) < wanted)[None, :, None]
    return next_key, draws[:, wanted - 1], held.sum(axis=1, dtype=jnp.int32).T
