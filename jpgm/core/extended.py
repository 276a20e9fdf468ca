"""Extended floats: non-negative numbers as mantissa * 2 ** exponent, each part a float of its own.

Plain float32 underflows at 1e-38. Logarithms do not, but a logarithm near -1000 keeps only four
decimals, and every sum costs an `exp`. Extended floats keep full precision at any size, and need
only multiplications and bit shifts. Zero is (0, -inf). Gradients flow through the mantissa.

A zero that has a derivative needs an exponent to hold it. Such numbers also have a `bound`: the mantissa
that they would have if each zero were a small unit (see `core.zeros`). The exponent then follows the bound.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

# The first part has few bits, so multiplying it by an exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = -2.1219444005469058e-4


class Extended(NamedTuple):
    mantissa: Float[Array, "..."]
    exponent: Float[Array, "..."]
    bound: Float[Array, "..."] | None = None

    def map(self, rearrange: Callable[[Array], Array]) -> "Extended":
        return jax.tree.map(rearrange, self)

    def scaled(self, factor: Array | float, exponent: Array) -> "Extended":
        """Multiply the mantissa by `factor`, and set the exponent."""
        bound = None if self.bound is None else self.bound * lax.stop_gradient(factor)
        return Extended(self.mantissa * factor, exponent, bound)


def from_log(log: Float[Array, "..."]) -> Extended:
    zero = log == -jnp.inf
    finite = jnp.where(zero, 0, log)
    exponent = jnp.floor(lax.stop_gradient(finite) / math.log(2))
    rest = finite - exponent * _LN2_HIGH - exponent * _LN2_LOW
    # For a log as large as 1e30, the rest is all rounding error and would overflow.
    mantissa = jnp.exp(rest + lax.stop_gradient(jnp.clip(rest, -0.01, 0.8) - rest))
    return Extended(jnp.where(zero, 0, mantissa), jnp.where(zero, -jnp.inf, exponent))


def to_log(x: Extended) -> Float[Array, "..."]:
    x = unbounded(x)
    zero = x.mantissa == 0
    log = jnp.log(jnp.where(zero, 1, x.mantissa)) + lax.stop_gradient(x.exponent) * math.log(2)
    return jnp.where(zero, -jnp.inf, log)


def unbounded(x: Extended) -> Extended:
    """Drop the `bound`, so that the exponent follows the mantissa again."""
    if x.bound is None:
        return x
    shift = _binary_exponent(jnp.where(x.mantissa > 0, x.mantissa, 1)).astype(x.mantissa.dtype)
    return Extended(x.mantissa * _power_of_two(-shift), x.exponent + shift)


def multiply(a: Extended, b: Extended) -> Extended:
    bound = None if a.bound is None or b.bound is None else a.bound * b.bound
    return Extended(a.mantissa * b.mantissa, a.exponent + b.exponent, bound)


def log_ratio(part: Extended, whole: Extended) -> Float[Array, "..."]:
    """Return log(part / whole), NaN where the whole is zero. Their logs could be too large to subtract."""
    part, whole = unbounded(part), unbounded(whole)
    zero = whole.mantissa == 0
    quotient = Extended(part.mantissa / jnp.where(zero, 1, whole.mantissa), part.exponent - whole.exponent)
    return jnp.where(zero, jnp.nan, to_log(quotient))


def in_units(x: Extended, exponent: Float[Array, "..."]) -> Float[Array, "..."]:
    """Return x / 2 ** exponent as a plain float."""
    return x.mantissa * _power_of_two(lax.stop_gradient(x.exponent - exponent))


def ratio(part: Extended, whole: Extended) -> Float[Array, "..."]:
    """Return part / whole as a plain float, NaN where the whole is zero."""
    whole = unbounded(whole)
    zero = whole.mantissa == 0
    return jnp.where(zero, jnp.nan, in_units(part, whole.exponent) / jnp.where(zero, 1, whole.mantissa))


def combine(terms: Sequence[Extended], operation: Callable[[Array, Array], Array]) -> Extended:
    """Add the terms (`jnp.add`) or take the largest (`jnp.maximum`), leaving the mantissa below 2."""
    exponents = [term.exponent for term in terms]
    top = lax.stop_gradient(functools.reduce(lambda a, b: jnp.where(a > b, a, b), exponents))
    return _in_units_reduced(terms, top, lambda aligned: functools.reduce(operation, aligned))


def add_along(x: Extended, axis: int | tuple[int, ...]) -> Extended:
    """Sum along axes, and keep them."""
    top = lax.stop_gradient(x.exponent).max(axis, keepdims=True)
    return _in_units_reduced([x], top, lambda aligned: aligned[0].sum(axis, keepdims=True))


def _in_units_reduced(
    terms: Sequence[Extended], top: Array, reduce: Callable[[list[Array]], Array]
) -> Extended:
    aligned = [term.scaled(_power_of_two(lax.stop_gradient(term.exponent - top)), top) for term in terms]
    mantissas, _, bounds = map(list, zip(*aligned, strict=True))
    return _carried(Extended(reduce(mantissas), top, None if bounds[0] is None else reduce(bounds)))


def _carried(x: Extended) -> Extended:
    carry = jnp.maximum(_binary_exponent(x.mantissa if x.bound is None else x.bound), 0)
    carry = carry.astype(x.mantissa.dtype)
    return x.scaled(_power_of_two(-carry), x.exponent + carry)


def _binary_exponent(x: Float[Array, "..."]) -> Int[Array, "..."]:
    info = jnp.finfo(x.dtype)
    biased = lax.bitcast_convert_type(lax.stop_gradient(x), f"int{info.bits}") >> info.nmant
    return biased - (info.maxexp - 1)


def _power_of_two(exponent: Float[Array, "..."]) -> Float[Array, "..."]:
    """Return 2 ** exponent for whole exponents; 0 on underflow and for the NaN of -inf minus -inf."""
    info = jnp.finfo(exponent.dtype)
    bias = info.maxexp - 1
    # Adding 2 ** nmant leaves the integer in the low bits, one shift away from the exponent field.
    bits = lax.bitcast_convert_type(exponent + float(2**info.nmant + bias), f"int{info.bits}")
    return jnp.where(exponent > -bias, lax.bitcast_convert_type(bits << info.nmant, exponent.dtype), 0)


def tidy(x: Extended) -> Extended:
    """Bring a mantissa of at least 2 ** -8 back between 1 and 2."""
    return _carried(x.scaled(256, x.exponent - 8))
