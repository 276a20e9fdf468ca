"""Chains too large to store draws of. Each counts its visits as it goes, a few chains at a time."""

import functools
import operator
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int, PRNGKeyArray, UInt8

from jpgm.inference.sampling.diagnostics import Estimate, moments, summarise_moments
from jpgm.inference.sampling.draws import fast_keys
from jpgm.runtime.devices import at_once, count_devices, unpinned
from jpgm.runtime.parallel import ONE_CORE, count_workers, in_parallel

# A byte can count this far.
_SEGMENT = 255
_SITES_AT_ONCE = 2**18


class Sampler(Protocol):
    """A pytree that moves one chain, in a layout of its own. `unpack` keeps any leading axes."""

    def sweep(self, key: PRNGKeyArray, states: Any) -> Any: ...

    def pack(self, states: Int[Array, " site"]) -> Any: ...

    def unpack(self, values: Any) -> Array: ...


class Tallies:
    """Indicator i is `position[site[i]] == value[i]`."""

    def __init__(
        self,
        sampler: Sampler,
        key: PRNGKeyArray,
        positions: Int[np.ndarray, "chain site"],
        site: Int[np.ndarray, " indicator"],
        value: Int[np.ndarray, " indicator"],
    ) -> None:
        chains, sites = positions.shape
        most = min(at_once(_SITES_AT_ONCE) // sites, chains // max(count_devices(), 2))
        size = max(n for n in range(1, max(most, 1) + 1) if chains % n == 0)
        sampler, key = unpinned((sampler, key))
        self._sampler, self._num_values = sampler, int(value.max()) + 1
        self._indicators = value.astype(np.int64) * sites + site
        self._keys = list(fast_keys(key, (chains // size, size)))
        self._positions = list(positions.reshape(-1, size, sites))

    def skip(self, num_steps: int) -> None:
        for _ in self._each_group(lambda group: self._advance(group, num_steps, None)):
            pass

    def measure(self, steps_per_half: int) -> Estimate:
        size, sites = self._positions[0].shape
        num_chains = size * len(self._positions)
        # The narrowest type that holds the sums, since the host's passes over them can rival the sweeps.
        dtype = np.min_scalar_type(num_chains * (2 * steps_per_half) ** 2)

        def both_halves(group: int) -> np.ndarray:
            counts = np.zeros((2, size, self._num_values * sites), dtype)
            for half in counts:
                self._advance(group, steps_per_half, half)
            return moments(counts)

        sums = functools.reduce(operator.iadd, self._each_group(both_halves))
        return summarise_moments(sums[:, self._indicators].astype(float), num_chains, steps_per_half)

    def _each_group(self, function: Any) -> Any:
        return in_parallel(function, range(len(self._positions)), count_workers(), "sampling")

    def _advance(
        self, group: int, num_steps: int, counts: Int[np.ndarray, "chain value_and_site"] | None
    ) -> None:
        for done in range(0, num_steps, _SEGMENT):
            steps = np.int32(min(_SEGMENT, num_steps - done))
            self._keys[group], self._positions[group], seen = jax.block_until_ready(
                _segment(self._sampler, self._keys[group], self._positions[group], steps, self._num_values)
            )
            if counts is not None:
                counts += np.asarray(seen)


@jax.jit(static_argnames="num_values", compiler_options=ONE_CORE)
def _segment(
    sampler: Sampler, keys: PRNGKeyArray, positions: Array, num_steps: Array, num_values: int
) -> tuple[PRNGKeyArray, Array, UInt8[Array, "chain value_and_site"]]:
    def held(states: Array) -> Array:
        values = jnp.arange(num_values, dtype=states.dtype).reshape(-1, *[1] * states.ndim)
        return (states[None] == values).astype(jnp.uint8)

    def run(key: PRNGKeyArray, position: Array) -> tuple[PRNGKeyArray, Array, Array]:
        key, next_key = jax.random.split(key)

        def step(index: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            states = sampler.sweep(jax.random.fold_in(key, index), carry[0])
            return states, jax.tree.map(lambda count, now: count + held(now), carry[1], states)

        start = sampler.pack(position)
        nothing = jax.tree.map(lambda states: jnp.zeros_like(held(states)), start)
        states, counts = lax.fori_loop(0, num_steps, step, (start, nothing))
        return next_key, sampler.unpack(states), sampler.unpack(counts).ravel()

    return jax.vmap(run)(keys, positions)
