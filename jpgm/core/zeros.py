"""Derivatives at a probability of zero, which its logarithm cannot carry.

A model built from traced probabilities keeps their `Zeros` beside its log leaves. A query then writes each
number as share * exp(log). A zero p has the log of a small unit and the share p / unit; any other number has
its own log and the share 1. Nothing is approximated: the unit only tells sums how to scale their terms, and
the shares are multiplied and added as plain numbers, so their derivatives of any order come out right.

A derivative that is infinite, too large to hold or not computed is made inf or NaN.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PyTree

from jpgm.core.extended import Extended, from_log
from jpgm.core.probabilities import as_numbers, from_log_table
from jpgm.core.tracing import AnyArray, has_tracers
from jpgm.core.types import Numbers

Tree = TypeVar("Tree")
# Its value counts a model's traced zeros, and its derivative is the sum of theirs. None if it has none.
Probe = Float[Array, ""] | None

UNIT = 2.0**-32
# By how much the units may raise a log total. Past that, underflow could take the true total's digits.
_MOST_EXCESS = 50.0


class Zeros(NamedTuple):
    """`marks` has a table's shape. It is 1 + p where a traced probability p is zero, and 0 elsewhere."""

    marks: Any
    probe: Float[Array, ""]

    @classmethod
    def find(cls, given: AnyArray, scaled: AnyArray | None = None) -> Self | None:
        """Mark the zeros of `scaled`. The probe follows `given`, as inf * 0 in a normaliser gives NaN."""
        scaled = given if scaled is None else scaled
        zero = scaled == 0
        if not has_tracers(zero) and not zero.any():
            return None
        return cls(jnp.where(zero, 1 + scaled, 0), jnp.where(zero, 1 + given, 0).sum())

    @classmethod
    def of_rows(cls, table: Numbers) -> Self | None:
        """The zeros of probabilities that are normalised along the last axis."""
        if not has_tracers(table):
            return None
        rows = as_numbers("table", table)
        return cls.find(rows, rows / rows.sum(axis=-1, keepdims=True))


class Factored(NamedTuple):
    """share * exp(log), where the share is 0 or 1."""

    log: Array
    share: Any = 1.0

    @classmethod
    def of(cls, logs: Array, marks: Array | None) -> Self:
        if marks is None:
            return cls(logs)
        zero = (logs == -jnp.inf) & (marks != 0)
        return cls(jnp.where(zero, math.log(UNIT), logs), jnp.where(zero, _change(marks) / UNIT, 1))

    @classmethod
    def of_product(cls, log: Array, count: Array, total: Array, squares: Array) -> Self:
        """A product with `count` zeros in it, from the sum of their shares and of their shares' squares."""
        # Newton's identities. With more than two zeros, the first two derivatives vanish.
        pairs = jnp.where(count == 2, (total**2 - squares) / 2, 0)
        return cls(log, jnp.where(count == 0, 1, jnp.where(count == 1, total, pairs)))

    @property
    def exact(self) -> Array:
        """The logarithm of the number itself."""
        return jnp.where((self.share == 0) & ~jnp.isnan(self.log), -jnp.inf, self.log)

    def map(self, rearrange: Callable[[Array], Array]) -> "Factored":
        return Factored(rearrange(self.log), rearrange(self.share) if jnp.ndim(self.share) else self.share)

    def times(self, other: "Factored") -> "Factored":
        return Factored(self.log + other.log, self.share * other.share)

    def where(self, wanted: Bool[Array, "..."]) -> "Factored":
        """These numbers where wanted, and 1 elsewhere."""
        share = jnp.where(wanted, self.share, 1) if jnp.ndim(self.share) else self.share
        return Factored(jnp.where(wanted, self.log, 0), share)

    def as_float(self, probe: Array) -> Array:
        """The numbers themselves, of which none but zeros may have a log far above 0."""
        too_large = self.log > _MOST_EXCESS
        values = self.share * jnp.exp(jnp.where(too_large, 0, self.log))
        return jnp.where(too_large, infinite_gradient(probe), values)

    def over_scale(self) -> Array:
        """The numbers over exp(log), with that held constant."""
        return self.share * jnp.exp(_change(jnp.where(self.log == -jnp.inf, 0, self.log)))

    def as_extended(self) -> Extended:
        mantissa, exponent, _ = from_log(self.log)
        return Extended(self.share * mantissa, exponent, lax.stop_gradient(mantissa))


class KeepsZeros:
    """A pytree that keeps the `Zeros` of its leaves, by name, for as long as they are traced."""

    zeros: Mapping[str, Zeros] | None = None
    _has_zeros: ClassVar[bool] = True

    def _keeping_zeros(self, **found: Zeros | None) -> Self:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), zeros=named_zeros(**{**(self.zeros or {}), **found}))
        return copy

    def replace(self, **changes: object) -> Self:
        """Return a copy with some arguments of the constructor changed, checked as it checks them."""
        copy = super().replace(**changes)  # type: ignore[misc]
        # A new leaf's marks are cleared and not dropped, since `scan` needs the structure to stay.
        stale = {name: own for name, own in (self.zeros or {}).items() if name in changes}
        cleared = {name: Zeros(jnp.zeros_like(getattr(copy, name)), own.probe) for name, own in stale.items()}
        return copy._keeping_zeros(**cleared) if cleared else copy

    def _zero_marks(self, leaf: str) -> Array | None:
        return self.zeros[leaf].marks if self.zeros and leaf in self.zeros else None

    def _factored_leaf(self, leaf: str) -> Factored:
        return Factored.of(getattr(self, leaf), self._zero_marks(leaf))

    def _exponentiated(self, leaf: str) -> Any:
        """A log leaf's probabilities; outside a trace as NumPy float64."""
        return exponentiate(getattr(self, leaf), self._zero_marks(leaf))


def named_zeros(**found: Zeros | None) -> dict[str, Zeros] | None:
    return {name: zeros for name, zeros in found.items() if zeros is not None} or None


def exponentiate(logs: AnyArray, marks: Array | None) -> Any:
    if marks is None:
        return from_log_table(logs)
    return jnp.where(logs == -jnp.inf, _change(marks), jnp.exp(logs))


def probe_of(*trees: PyTree) -> Probe:
    nodes = jax.tree.leaves(trees, is_leaf=lambda node: isinstance(node, Zeros))
    probes = [node.probe for node in nodes if isinstance(node, Zeros)]
    return sum(probes[1:], probes[0]) if probes else None


def unknown_marks(logs: Array, probe: Array) -> Array:
    """For a table whose zeros depend on those of `probe` in a way that was not computed."""
    return jnp.where(logs == -jnp.inf, 1 + infinite_gradient(probe), 0)


def with_unknown_gradients(model: Tree, probe: Probe) -> Tree:
    """Mark a model as computed without regard to the zeros of `probe`."""
    if probe is None:
        return model

    def mark(node: PyTree) -> Any:
        if not isinstance(node, KeepsZeros):
            return with_infinite_gradient(node, probe, jnp.isfinite(node))
        kept = jax.tree.map(mark, node, is_leaf=lambda own: own is not node and isinstance(own, KeepsZeros))
        for name, own in (node.zeros or {}).items():
            marks = unknown_marks(getattr(node, name), probe)
            kept = kept._keeping_zeros(**{name: own._replace(marks=marks)})
        return kept

    return mark(model)


def find_scales(
    numbers: Tree, probe: Array, run: Callable[[Tree], tuple[Any, Array]], always: bool = True
) -> tuple[tuple[Any, Array], Tree, Bool[Array, ""]]:
    """Run an ordinary query on the logs alone, so with a unit for each zero, to learn how large its sums are.

    `run` also returns terms that add up to log totals. If the units would drown the true totals,
    the derivatives at zero are too large to hold, and the zeros are taken as plain ones. Return what `run`
    found, the numbers as they were taken, and whether that happened. With no zero, it runs only if `always`.
    """

    def taken(numbers: Tree, plain: Array) -> Tree:
        def take(node: PyTree) -> Any:
            return node._replace(log=jnp.where(plain, node.exact, node.log)) if _is_factored(node) else node

        return jax.tree.map(take, numbers, is_leaf=_is_factored)

    probe, fixed = lax.stop_gradient((probe, numbers))
    run_once = jax.jit(lambda plain: run(taken(fixed, plain)))

    # A loop, so that the query is compiled once for both of its runs.
    def attempt(index: Array, carry: PyTree) -> Any:
        (before, _), found = carry, run_once(index == 0)
        # A total of exactly 0, as padding can have, stays 0 at any scale.
        excess = jnp.where(before[1] > -jnp.inf, jnp.abs(found[1] - before[1]), 0).sum()
        lost = (index > 0) & ~(excess < _MOST_EXCESS)
        return jax.tree.map(functools.partial(jnp.where, lost), before, found), lost

    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(run_once, jnp.array(True)))
    found, lost = lax.fori_loop(0, jnp.where(probe > 0, 2, int(always)), attempt, (nothing, False))
    return found, taken(numbers, lost), lost


def with_infinite_gradient(results: Tree, probe: Probe, where: AnyArray | bool = True) -> Tree:
    """The same values, whose derivatives along the zeros of `probe` are inf or NaN."""
    if probe is None:
        return results

    def with_infinite(x: Array) -> Array:
        if not jnp.issubdtype(x.dtype, jnp.floating):
            return x
        # The caller's exp(-inf) would multiply any finite gradient by 0, and so hide it.
        gradient = jnp.where(x == -jnp.inf, jnp.inf, jnp.finfo(x.dtype).max)
        # This factor makes mixed second derivatives infinite too.
        one = jnp.exp(_change(jnp.where(jnp.isfinite(x), x, 0)))
        return x + infinite_gradient(probe, jnp.where(where, gradient, 0)) * one

    return jax.tree.map(with_infinite, results)


def infinite_gradient_where_impossible(logs: AnyArray, probe: Probe) -> Any:
    return logs if probe is None else with_infinite_gradient(logs, probe, logs == -jnp.inf)


def infinite_gradient(probe: Array, gradient: Array | None = None) -> Array:
    """Zero, with an infinite derivative along the zeros of `probe`, and none along anything else.

    Two finite factors overflow any tangent but 0, which one infinite factor would turn into NaN.
    """
    largest = jnp.finfo(probe.dtype).max
    gradient = jnp.where(probe > 0, largest if gradient is None else gradient, 0)
    zero = jnp.broadcast_to(jnp.expm1(_change(probe)), gradient.shape)
    return _with_gradient(zero * jnp.minimum(gradient, largest), gradient)


@jax.custom_jvp
def _with_gradient(zero: Array, gradient: Array) -> Array:
    return zero


@_with_gradient.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return _with_gradient(*primals), tangents[0] * primals[1]


def _is_factored(node: object) -> bool:
    return isinstance(node, Factored)


def _change(x: Array) -> Array:
    """Zero, with the derivatives of x."""
    return x - lax.stop_gradient(x)
