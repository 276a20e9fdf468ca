"""The one loop that drives every Markov chain: pure in `run`, and in compiled segments in `Chains`."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray, PyTree, UInt32

from jpgm.core.namespace import stacked
from jpgm.core.progress import progress
from jpgm.core.pytree import Pytree
from jpgm.inference.sampling.diagnostics import Moments, moments
from jpgm.inference.sampling.draws import as_fast_keys, host_keys
from jpgm.runtime.compiling import Effort, compiled
from jpgm.runtime.devices import count_devices, on_cpu, unpinned
from jpgm.runtime.executor import count_workers, listed

Result = TypeVar("Result")


class Sampler(Pytree):
    """A pure transition of several chains, each with its own key.

    Positions, sums and traces have the chains on their first axis. Between `pack` and `unpack`, the
    state and the sums may have any layout that suits `step`.
    """

    def step(self, keys: PRNGKeyArray, state: PyTree) -> PyTree:
        raise NotImplementedError

    def observe(self, state: PyTree) -> tuple[PyTree, Array | None]:
        """The statistics to add up after a step, and any value to record for each chain."""
        raise NotImplementedError

    def fold_in(self, keys: PRNGKeyArray, index: Array) -> PRNGKeyArray:
        """The chains' keys for one step of a run."""
        return jax.vmap(jax.random.fold_in, (0, None))(keys, index)

    def pack(self, positions: PyTree) -> PyTree:
        return positions

    def unpack(self, state: PyTree) -> PyTree:
        return state

    def unpack_sums(self, sums: PyTree) -> PyTree:
        return sums

    def move(self, key: PRNGKeyArray, positions: PyTree) -> PyTree:
        """One step, from positions to positions. It keeps the key's generator: Philox fails under `pmap`."""
        keys = jax.random.split(key, len(jax.tree.leaves(positions)[0]))
        return self.unpack(self.step(keys, self.pack(positions)))

    @property
    def segment_length(self) -> int:
        """The most steps in one compiled call. Indicators are counted in bytes."""
        return 255 if on_cpu() else 32

    @property
    def group_size(self) -> int:
        """The most chains in one compiled call."""
        return 2**30

    @property
    def effort(self) -> Effort:
        """How hard the compiler works on a segment."""
        return "full"


def indicators(states: Int[Array, "..."], num_values: int, axis: int) -> Array:
    return jax.nn.one_hot(states, num_values, dtype=jnp.uint8, axis=axis)


def run(
    sampler: Sampler, keys: PRNGKeyArray, positions: PyTree, num_steps: Array | int, length: int | None = None
) -> tuple[PyTree, PyTree, Array | None]:
    """Return the positions, the sums of `num_steps` steps' statistics, and the trace [chains, steps].

    An accelerator waits for the host on every turn of a loop whose length is data. There, pass a static
    `length`: the chains take that many steps, and only the first `num_steps` are added up.
    """

    def step(index: Array, carry: PyTree) -> PyTree:
        state = sampler.step(sampler.fold_in(keys, index), carry[0])
        added, recorded = sampler.observe(state)
        if length is not None:
            added = jax.tree.map(lambda new: jnp.where(index < num_steps, new, 0), added)
        trace = None if recorded is None else carry[2].at[:, index].set(recorded)
        return state, jax.tree.map(jnp.add, carry[1], added), trace

    state = sampler.pack(positions)
    sums, recorded = jax.tree.map(jnp.zeros_like, sampler.observe(state))
    trace = None if recorded is None else jnp.tile(recorded[:, None], length or sampler.segment_length)
    state, sums, trace = lax.fori_loop(0, length or num_steps, step, (state, sums, trace))
    return sampler.unpack(state), sampler.unpack_sums(sums), trace


@dataclasses.dataclass(frozen=True)
class Chains:
    """Chains in equal groups, each for one core or device. A chain's draws do not depend on its group.

    A batch of samplers has a key for each, and its positions and sums have the axes [chain, batch].
    If they are all one object, it runs all their chains as its own, the batch varying fastest.
    """

    sampler: Sampler
    keys: UInt32[np.ndarray, "batch 2"]
    groups: list[tuple[range, PyTree]]
    segment_length: int
    steps_taken: int = 0
    is_stacked: bool = False

    @classmethod
    def start(cls, batch: Sequence[tuple[Sampler, PRNGKeyArray | np.ndarray, PyTree]]) -> Self:
        """From a sampler, a key and the chains' positions for each case. All have the same shapes."""
        samplers, keys, starts = zip(*batch, strict=True)
        bits = np.concatenate([host_keys(key) for key in keys])
        positions = starts[0] if len(batch) == 1 else stacked(starts, 1)
        count, sampler = len(jax.tree.leaves(positions)[0]), samplers[0]
        most = max(sampler.group_size // len(batch), 1)
        size = -(-count // max(-(-count // most), count_devices(), 2 if on_cpu() else 1))

        def group(first: int) -> tuple[range, PyTree]:
            own = np.minimum(np.arange(first, first + size), count - 1)
            return range(count)[first : first + size], jax.tree.map(lambda x: np.asarray(x)[own], positions)

        groups = list(map(group, range(0, count, size)))
        return cls(sampler, bits, groups, sampler.segment_length).with_samplers(samplers)

    def with_samplers(self, samplers: Sequence[Sampler]) -> Self:
        is_stacked = any(own is not samplers[0] for own in samplers)
        sampler = stacked(samplers, 0) if is_stacked else samplers[0]
        return dataclasses.replace(self, sampler=jax.device_put(unpinned(sampler)), is_stacked=is_stacked)

    def with_positions(self, change: Callable[[PyTree], PyTree]) -> Self:
        """Apply `change` to each group's positions."""
        return dataclasses.replace(self, groups=[(chains, change(own)) for chains, own in self.groups])

    @property
    def num_chains(self) -> int:
        return sum(len(chains) for chains, _ in self.groups)

    def positions(self) -> PyTree:
        """All chains' positions, on the host."""
        groups = (positions for _, positions in self.groups)
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: self.num_chains], *groups)

    def advance(self, num_steps: int, use: Callable[[int, PyTree], Result]) -> tuple[Self, list[Result]]:
        """Run one segment, and call `use(group, (sums, trace))` with each group's results."""
        length = None if on_cpu() else self.segment_length
        size = len(jax.tree.leaves(self.groups[0][1])[0])
        count, segment = self.groups[-1][0].start + size, _compiled_segment(self.sampler.effort)
        keys = np.stack([host_keys(key, self.steps_taken, count=count) for key in self.keys], axis=1)

        def one(group: int) -> tuple[tuple[range, PyTree], Result]:
            chains, positions = self.groups[group]
            own = keys[chains.start : chains.start + size]
            positions, *found = segment(
                self.sampler, own, positions, np.int32(num_steps), length, self.is_stacked
            )
            real = jax.tree.map(lambda leaf: leaf[: len(chains)], jax.device_get(found))
            return (chains, positions), use(group, real)

        groups, results = zip(*listed(range(len(self.groups))).each(one), strict=True)
        moved = dataclasses.replace(self, groups=list(groups), steps_taken=self.steps_taken + num_steps)
        return moved, list(results)

    def skip(self, num_steps: int) -> Self:
        for steps in progress(self._segments(num_steps), "warming up"):
            self, _ = self.advance(steps, lambda group, found: None)
        return self

    def count(self, steps_per_half: int) -> tuple[Self, Moments]:
        """The moments of indicators over two halves. Only the groups that run at once hold their counts."""
        groups, total, at_once = [], np.zeros((), np.uint8), count_workers()
        # The narrowest type that holds the moments, since the host's passes over them can rival the sweeps.
        dtype = np.min_scalar_type(self.num_chains * (2 * steps_per_half) ** 2)
        segments = [(half, steps) for half in (0, 1) for steps in self._segments(steps_per_half)]

        def add(half: int, group: int, found: PyTree) -> None:
            if group not in counts:
                counts[group] = np.zeros((2, *found[0].shape), dtype)
            counts[group][half] += found[0]

        for first in progress(range(0, len(self.groups), at_once), "chains"):
            some = dataclasses.replace(self, groups=self.groups[first : first + at_once])
            counts: dict[int, np.ndarray] = {}
            for half, steps in progress(segments, "sampling"):
                some, _ = some.advance(steps, functools.partial(add, half))
            total = sum(listed(list(counts.values())).each(moments), total)
            groups += some.groups
        return dataclasses.replace(some, groups=groups), total

    def _segments(self, num_steps: int) -> list[int]:
        return [min(self.segment_length, left) for left in range(num_steps, 0, -self.segment_length)]


@functools.cache
def _compiled_segment(effort: Effort) -> Callable[..., Any]:
    return compiled(_segment, (4, 5), effort=effort)


def _segment(
    sampler: Sampler,
    keys: UInt32[Array, "chain batch 2"],
    positions: PyTree,
    num_steps: Array,
    length: int | None,
    is_stacked: bool,
) -> tuple[PyTree, PyTree, Array | None]:
    def one(sampler: Sampler, keys: Array, positions: PyTree) -> tuple[PyTree, PyTree, Array | None]:
        return run(sampler, as_fast_keys(keys), positions, num_steps, length)

    if keys.shape[1] == 1:
        return one(sampler, keys[:, 0], positions)
    if is_stacked:
        return jax.vmap(one, (0, 1, 1), 1)(sampler, keys, positions)
    found = one(sampler, *jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), (keys, positions)))
    return jax.tree.map(lambda leaf: leaf.reshape(*keys.shape[:2], *leaf.shape[1:]), found)
