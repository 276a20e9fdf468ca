"""The mean and covariance of a mixture."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jpgm.core.display import shown_briefly


@shown_briefly
class Moments(NamedTuple):
    """For observations that are single numbers, `covariance` is the variance."""

    mean: Float[Array, "..."]
    covariance: Float[Array, "..."]


def mix(
    weights: Float[Array, "*time state"],
    mean: Float[Array, "state dim"],
    covariance: Float[Array, "state dim dim"],
) -> Moments:
    centre = jnp.einsum("...s,sd->...d", weights, mean, precision="highest")
    gap = jnp.expand_dims(mean, tuple(range(weights.ndim - 1))) - centre[..., None, :]
    between = jnp.einsum("...s,...sd,...se->...de", weights, gap, gap, precision="highest")
    return Moments(centre, jnp.einsum("...s,sde->...de", weights, covariance, precision="highest") + between)
