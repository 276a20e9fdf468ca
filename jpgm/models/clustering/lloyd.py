"""Lloyd's two steps on a block of rows: find each row's nearest centre, and add up the residuals."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jpgm.core.indexing import IN_BOUNDS
from jpgm.core.pytree import Pytree, static
from jpgm.emissions.gaussian.densities import Means, gap, shifted
from jpgm.learning.fit import partial_sums
from jpgm.models.clustering.blocks import Block

# A matrix product ranks the centres up to this ratio of their squared spread to their least squared gap.
_MOST_CANCELLED = 1e3
# A label can ride in the last bits of its distance while that leaves five digits.
_MOST_PACKED = 256


class Points(NamedTuple):
    """`low` holds what rounding to `high` lost, if anything."""

    high: Float[Array, "row dim"]
    low: Float[Array, "row dim"] | None

    def less(self, high: Array, low: Array) -> Array:
        return (self.high - high) + (-low if self.low is None else self.low - low)


class Centres(Pytree):
    """Lengths are in `unit`s, so that their squares stay in range. `placed` is measured from `origin`."""

    centre: Means
    origin: Float[Array, "2 dim"]
    unit: Float[Array, ""]
    placed: Float[Array, "cluster dim"]
    well_apart: Bool[Array, ""]
    gaps: bool = static()


@jax.jit(static_argnums=1)
def survey(centre: Means, gaps: bool) -> Centres:
    offsets = lax.stop_gradient(gap(centre.swapaxes(0, 1), centre[0, :, None]))
    origin = shifted(lax.stop_gradient(centre[:1]), offsets.mean(axis=0, keepdims=True))[0]
    placed = offsets - offsets.mean(axis=0, keepdims=True)
    spread, size = jnp.abs(placed).max(), lax.stop_gradient(jnp.abs(centre).max())
    unit = jnp.where(spread > 0, spread, jnp.where(size > 0, size, 1))
    placed /= unit
    squares = (placed**2).sum(axis=1)

    def least_gap(index: Array) -> Array:
        apart = squares + squares[index] - 2 * jnp.matmul(placed, placed[index], precision="highest")
        return apart.at[index].set(jnp.inf).min()

    least = lax.map(least_gap, jnp.arange(len(placed)), batch_size=256).min()
    return Centres(centre, origin, unit, placed, squares.max() <= _MOST_CANCELLED * least, gaps)


def distances(centres: Centres, block: Block) -> Float[Array, "row cluster"]:
    squares = _squares(centres, block.x)
    roots = jnp.sqrt(jnp.where(squares == 0, 1, squares))
    return jnp.where(squares == 0, 0, roots) * centres.unit


def labels(centres: Centres, block: Block) -> Int[Array, " row"]:
    """-1 for a row with nothing in it."""
    high = block.x.high
    return jnp.where(
        jnp.isnan(high).all(axis=1) | jnp.isinf(high).any(axis=1), -1, _nearest(centres, block.x)
    )


def squared_errors(centres: Centres, block: Block) -> Float[Array, " row"]:
    """In squared units."""
    return (_residuals(centres, block.x, _nearest(centres, block.x))[0] ** 2).sum(axis=1)


def expect(
    centres: Centres, block: Block
) -> tuple[Float[Array, " part"], Array, Float[Array, "cluster dim"]]:
    """The inertia in partial sums, and each cluster's weight and sum of residuals."""
    count, weights = len(centres.centre), block.weights[:, None]
    nearest = _nearest(centres, block.x, packed=count <= _MOST_PACKED)
    residuals, seen = _residuals(centres, block.x, nearest)
    errors = partial_sums((residuals**2).sum(axis=1) * block.weights, block.weights > 0)
    totals, sums = (
        jnp.zeros((count, terms.shape[1]), terms.dtype).at[nearest].add(terms, **IN_BOUNDS)
        for terms in (weights * seen, weights * residuals)
    )
    return errors, totals, sums


def moved(centres: Centres, totals: Array, sums: Float[Array, "cluster dim"]) -> Means:
    return shifted(centres.centre, sums / jnp.where(totals > 0, totals, 1) * centres.unit)


def _residuals(centres: Centres, x: Points, nearest: Array) -> tuple[Float[Array, "row dim"], Array]:
    residuals = x.less(*(part.at[nearest].get(**IN_BOUNDS) for part in centres.centre.swapaxes(0, 1)))
    if not centres.gaps:
        return residuals * (1 / centres.unit), jnp.ones((1, 1), residuals.dtype)
    seen = ~jnp.isnan(residuals)
    return jnp.where(seen, residuals, 0) * (1 / centres.unit), seen


def _squares(centres: Centres, x: Points) -> Float[Array, "row cluster"]:
    apart = jax.tree.map(lambda part: part[:, None], x).less(*centres.centre.swapaxes(0, 1)[:, None])
    return ((jnp.where(jnp.isnan(apart), 0, apart) * (1 / centres.unit)) ** 2).sum(axis=2)


def _nearest(centres: Centres, x: Points, packed: bool = False) -> Int[Array, " row"]:
    def directly() -> Array:
        return _squares(centres, x).argmin(axis=1).astype(jnp.int32)

    def by_product() -> Array:
        y, placed = x.less(*centres.origin[:, None]) * (1 / centres.unit), centres.placed
        scores = 0.5 * (placed**2).sum(axis=1)[None] - jnp.matmul(y, placed.T, precision="highest")
        return (
            _packed_argmin(scores + 0.5 * (y**2).sum(axis=1, keepdims=True))
            if packed
            else scores.argmin(axis=1).astype(jnp.int32)
        )

    usable = centres.well_apart & ~jnp.isnan(x.high).any() if centres.gaps else centres.well_apart
    return lax.cond(usable, by_product, directly)


def _packed_argmin(scores: Float[Array, "row cluster"]) -> Int[Array, " row"]:
    """XLA vectorises a minimum, but not an argmin."""
    whole, count = jnp.dtype(f"int{8 * scores.dtype.itemsize}"), scores.shape[1]
    mask = (1 << (count - 1).bit_length()) - 1
    # A score of 0 would become a denormal number, which a CPU flushes.
    bits = (
        lax.bitcast_convert_type(jnp.maximum(scores, 1e-30), whole) & ~mask
        | jnp.arange(count, dtype=whole)[None]
    )
    best = lax.bitcast_convert_type(lax.bitcast_convert_type(bits, scores.dtype).min(axis=1), whole) & mask
    return jnp.minimum(best, count - 1).astype(jnp.int32)
