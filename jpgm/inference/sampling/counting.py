"""Running chains in compiled segments, keeping only how often each visited each state."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int, PRNGKeyArray

from jpgm.inference.sampling.diagnostics import Estimate, summarise
from jpgm.inference.sampling.kernel import Step
from jpgm.inference.sampling.runner import run_segment
from jpgm.runtime.devices import count_devices, on_cpu, unpinned
from jpgm.runtime.parallel import count_workers, in_parallel
from jpgm.runtime.progress import progress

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
        # Each group can have a device, or a core. The draws depend on the groups, so the cores have no say.
        wanted, (step, key) = max(count_devices(), 2 if on_cpu() else 1), unpinned((step, key))
        count = max(n for n in range(1, wanted + 1) if len(positions) % n == 0)
        parts = jax.device_put(np.split(np.asarray(positions), count))
        self.step, self._groups = step, list(zip(jax.random.split(key, count), parts, strict=True))
        self._indicators = jax.device_put((site, value))
        self._shape = (len(positions), len(site))

    def skip(self, num_steps: int) -> None:
        self._count(num_steps)

    def measure(self, steps_per_half: int) -> Estimate:
        return summarise(np.stack([self._count(steps_per_half), self._count(steps_per_half)]), steps_per_half)

    def _count(self, num_steps: int) -> Int[np.ndarray, "chain indicator"]:
        """Take `num_steps` steps, and count the steps after which each indicator held."""
        counts = np.zeros(self._shape, np.int64)
        for done in progress(range(0, num_steps, SEGMENT), "sampling"):
            advance = functools.partial(self._advance, np.int32(min(SEGMENT, num_steps - done)))
            counts += np.concatenate(list(in_parallel(advance, range(len(self._groups)), count_workers())))
        return counts

    def _advance(self, num_steps: np.int32, group: int) -> Int[np.ndarray, "chain indicator"]:
        key, positions, seen = _segment(self.step, *self._groups[group], self._indicators, num_steps)
        self._groups[group] = key, positions
        return np.asarray(seen)


@jax.jit
def _segment(
    step: Step, key: PRNGKeyArray, positions: Array, indicators: tuple[Array, Array], wanted: Array
) -> tuple[PRNGKeyArray, Array, Array]:
    key, next_key = jax.random.split(key)
    draws = run_segment(step, key, positions, SEGMENT)
    site, value = indicators
    held = (draws.T[site] == value[:, None, None]) & (jnp.arange(SEGMENT) < wanted)[None, :, None]
    return next_key, draws[:, wanted - 1], held.sum(axis=1, dtype=jnp.int32).T
