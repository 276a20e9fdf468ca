"""Gibbs sampling on a grid: all black pixels at once, then all white ones, by shifting whole arrays.

The pixels are held as four quarters, by the parity of their row and column. A pixel's neighbours then lie
in two other quarters, at its own position or one along. Each quarter keeps a border, because padding it on
every read stops a CPU from using its vectors.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jpgm.core.indexing import take
from jpgm.core.pytree import static
from jpgm.core.tracing import AnyArray
from jpgm.inference.sampling.sites import SiteSampler

Parity = tuple[int, int]
Quarters = dict[Parity, Array]

# The program grows with the number of states.
MOST_STATES = 32
_PARITIES = ((0, 0), (1, 1), (0, 1), (1, 0))


class Checkerboard(SiteSampler):
    """Neighbours in the states a and b score coupling * pattern[a, b].

    `couplings` has those above, below, left and right. `own` has each pixel's own log factors, or with
    two states their difference. Past the border lies one more state, which scores 0. `is_potts` says that
    the pattern is the identity, so a comparison can stand in for looking it up.
    """

    own: Quarters
    couplings: dict[Parity, list[Array]]
    pattern: Float[AnyArray, "state_and_border state"]
    shape: tuple[int, int] = static()
    is_potts: bool = static()

    @classmethod
    def of(
        cls,
        own: Float[np.ndarray, "state height width"],
        couplings: Float[AnyArray, " #edge"],
        pattern: Float[np.ndarray, "state state"],
    ) -> "Checkerboard":
        """The vertical edges come first, and each kind goes row by row."""
        _, height, width = own.shape
        sides: list[PyTree] = [couplings.reshape(())] * 4 if len(couplings) == 1 else []
        if not sides:
            vertical, horizontal = np.split(couplings, [(height - 1) * width])
            vertical = np.pad(vertical.reshape(height - 1, width), [(1, 1), (0, 0)])
            horizontal = np.pad(horizontal.reshape(height, width - 1), [(0, 0), (1, 1)])
            sides = [vertical[:-1], vertical[1:], horizontal[:, :-1], horizontal[:, 1:]]
        own = own[1] - own[0] if len(own) == 2 else own
        by_side = {(i, j): [side[i::2, j::2] if side.ndim else side for side in sides] for i, j in _PARITIES}
        is_potts = np.array_equal(pattern, np.eye(len(pattern)))
        return cls(_split(own), by_side, np.pad(pattern, [(0, 1), (0, 0)]), (height, width), is_potts)

    @property
    def size(self) -> tuple[int, int]:
        return self.pattern.shape[1], self.shape[0] * self.shape[1]

    def sweep(self, key: PRNGKeyArray, states: Quarters) -> Quarters:
        states = dict(states)
        for parity, its_key in zip(_PARITIES, jax.random.split(key, 4), strict=True):
            uniforms = jax.random.uniform(its_key, self.own[parity].shape[-2:], self.pattern.dtype)
            draw = self._draw_of_two if self.pattern.shape[1] == 2 else self._draw
            neighbours = list(zip(self.couplings[parity], self._neighbours(states, parity), strict=True))
            drawn = draw(self.own[parity], neighbours, uniforms).astype(states[parity].dtype)
            states[parity] = lax.dynamic_update_slice(states[parity], drawn, (1, 1))
        return states

    def pack(self, positions: Int[Array, "chain variable"]) -> Quarters:
        pad = functools.partial(jnp.pad, pad_width=[(0, 0), (1, 1), (1, 1)], constant_values=self.size[0])
        return jax.tree.map(pad, _split(positions.reshape(-1, *self.shape)))

    def unpack(self, values: Quarters) -> Array:
        leading = values[0, 0].shape[:-2]
        whole = jnp.zeros((*leading, *self.shape), values[0, 0].dtype)
        for (i, j), quarter in values.items():
            whole = whole.at[..., i::2, j::2].set(quarter[..., 1:-1, 1:-1])
        return whole.reshape(*leading, -1)

    def _neighbours(self, states: Quarters, parity: Parity) -> list[Array]:
        (i, j), (height, width) = parity, self.own[parity].shape[-2:]
        rows, columns = states[1 - i, j][i:, 1:-1], states[i, 1 - j][1:-1, j:]
        return [rows[:height], rows[1 : height + 1], columns[:, :width], columns[:, 1 : width + 1]]

    def _draw_of_two(self, log_odds: Array, neighbours: list[tuple[Array, Array]], uniforms: Array) -> Array:
        gain = self.pattern[:, 1] - self.pattern[:, 0]
        for coupling, state in neighbours:
            log_odds += coupling * jnp.where(state == 0, gain[0], jnp.where(state == 1, gain[1], 0))
        return uniforms < 1 / (1 + jnp.exp(-log_odds))

    def _draw(self, scores: Array, neighbours: list[tuple[Array, Array]], uniforms: Array) -> Array:
        """State by state, since reductions over them would take twice as long."""
        rows = list(scores)
        for coupling, state in neighbours:
            values = range(len(rows))
            terms = (state == k if self.is_potts else take(self.pattern[:, k], state) for k in values)
            rows = [row + coupling * term for row, term in zip(rows, terms, strict=True)]
        top = functools.reduce(jnp.maximum, rows)
        weights = [jnp.exp(row - top) for row in rows]
        *starts, total = itertools.accumulate(weights, initial=jnp.zeros_like(top))
        chosen = jnp.zeros(top.shape, jnp.int32)
        for k, (start, weight) in enumerate(zip(starts, weights, strict=True)):
            chosen = jnp.where((start <= uniforms * total) & (weight > 0), k, chosen)
        return chosen


def _split(grid: PyTree) -> Quarters:
    return {(i, j): grid[..., i::2, j::2] for i, j in _PARITIES}
