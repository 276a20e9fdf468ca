"""Many categorical columns in one table, so that the compiled program does not grow with their number."""

import numbers
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from jpgm.core import probabilities
from jpgm.core.errors import JpgmError, listing, warn
from jpgm.core.layout import Layout
from jpgm.core.pytree import static
from jpgm.core.tracing import has_tracers
from jpgm.data.ragged import Ragged
from jpgm.data.vocabulary import MISSING, Vocabulary
from jpgm.emissions.base import Emission, Weights
from jpgm.emissions.categorical import Categorical, count_symbols
from jpgm.emissions.tabular import Tabular

Symbols = tuple[Any, ...]
Cells = Int[Array, "step column"]

_EMBEDDING = 32
_MANY_SYMBOLS = 50


class Categoricals(Tabular):
    """The columns' symbols lie side by side in `log_probs`. A value not among them counts as missing."""

    log_probs: Float[Array, "state symbol"]
    symbols: tuple[Symbols, ...] = static()

    takes_frames: ClassVar[bool] = True

    @classmethod
    def blank(cls, x: Ragged, num_states: int) -> Self:
        symbols = tuple(_survey(name, values) for name, values in _columns(x.values))
        sizes = list(map(len, symbols))
        return cls(probabilities.as_leaf(np.tile(-np.log(np.repeat(sizes, sizes)), (num_states, 1))), symbols)

    @property
    def width(self) -> int:
        return len(self.symbols)

    @property
    def numbers_per_step(self) -> int:
        return self.width * self.num_states

    @property
    def num_parameters(self) -> int:
        return self.log_probs.size - self.num_states * self.width

    def encode(self, x: Ragged) -> Any:
        if has_tracers(x.values):
            return self._look_up_numbers(x.values)
        found = zip(_columns(x.values), self.symbols, self._layout.starts, strict=True)
        return np.stack([_look_up(*column, symbols, start) for column, symbols, start in found], axis=1)

    def decode(self, x: Any) -> Any:
        """Names stay positions in their column under a trace."""
        flat = [symbol for symbols in self.symbols for symbol in symbols]
        if not any(isinstance(symbol, str) for symbol in flat):
            return (jnp if has_tracers(x) else np).array(flat)[x]
        return x - self._layout.starts[None].astype(np.int32) if has_tracers(x) else np.array(flat, object)[x]

    def log_prob(self, x: Cells) -> Float[Array, "step state"]:
        return jnp.pad(self.log_probs.T, ((0, 1), (0, 0)))[x].sum(axis=1)

    def statistics(self, x: Cells, weights: Weights) -> Float[Array, "state symbol"]:
        shares = jnp.where(x[..., None] == MISSING, 0, weights[:, None])
        return count_symbols(x.ravel(), shares.reshape(x.size, -1), self._layout.total)

    def update(self, statistics: Float[Array, "state symbol"]) -> Self:
        counts = jnp.where(self.log_probs > -jnp.inf, statistics, 0)
        totals = self._over_column(jax.ops.segment_sum, counts)
        logs = probabilities.safe_log(counts / jnp.where(totals > 0, totals, 1))
        return self.replace(log_probs=jnp.where(totals > 0, logs, self.log_probs))

    def moved(self, step: Self) -> Self:
        logs = self.log_probs + step.log_probs
        logs -= self._over_column(jax.ops.segment_max, jax.lax.stop_gradient(logs))
        return self.replace(log_probs=logs - jnp.log(self._over_column(jax.ops.segment_sum, jnp.exp(logs))))

    def sample(self, key: PRNGKeyArray, states: Int[Array, " step"]) -> Cells:
        def draw(own: tuple[PRNGKeyArray, Array]) -> Array:
            return self._best(self.log_probs[own[1]] + jax.random.gumbel(own[0], (self._layout.total,)))

        keys = jax.random.split(key, len(states))
        return jax.lax.map(draw, (keys, states), batch_size=max(2**18 // self._layout.total, 1))

    def guess(self, x: Cells, weights: Weights) -> Cells:
        return jax.vmap(self._best)(jnp.matmul(weights, jnp.exp(self.log_probs), precision="highest"))

    def features(self, x: np.ndarray) -> Float[np.ndarray, "step feature"]:
        points = np.random.default_rng(0).normal(size=(self._layout.total + 1, _EMBEDDING))
        points[MISSING] = 0
        return sum((points[column] for column in x.T), np.zeros((len(x), _EMBEDDING)))

    def learnt(self) -> Self:
        return self

    def column(self, position: int) -> Emission:
        return Categorical.from_fields(
            log_probs=self.log_probs[:, self._layout.starts[position] : self._layout.ends[position]],
            vocabulary=Vocabulary(map(str, self.symbols[position])),
            unseen_is_missing=True,
        )

    def __repr__(self) -> str:
        return f"Categorical({self._layout.total:,} symbols)"

    @property
    def _layout(self) -> Layout:
        return Layout(list(map(len, self.symbols)))

    @property
    def _owner(self) -> Int[np.ndarray, " symbol"]:
        return np.repeat(np.arange(self.width), self._layout.lengths)

    def _over_column(self, reduce: Any, table: Float[Array, "... symbol"]) -> Float[Array, "... symbol"]:
        return reduce(table.T, self._owner, self.width, indices_are_sorted=True)[self._owner].T

    def _best(self, scores: Float[Array, " symbol"]) -> Int[Array, " column"]:
        is_best = scores >= self._over_column(jax.ops.segment_max, scores)
        ids = jnp.where(is_best, jnp.arange(len(scores), dtype=jnp.int32), len(scores) - 1)
        return jax.ops.segment_min(ids, self._owner, self.width)

    def _look_up_numbers(self, values: Array) -> Cells:
        if any(isinstance(symbols[0], str) for symbols in self.symbols):
            raise JpgmError("x: names cannot pass through jit or vmap; pass model.encode(x) in their place.")
        longest = self._layout.lengths.max()
        table = jnp.array([[*symbols, *symbols[-1:] * (longest - len(symbols))] for symbols in self.symbols])
        at = jnp.minimum(jax.vmap(jnp.searchsorted)(table, values.T), longest - 1)
        found = jnp.take_along_axis(table, at, axis=1) == values.T
        return jnp.where(found, at + self._layout.starts[:, None], MISSING).T.astype(jnp.int32)


def _columns(table: Any) -> list[tuple[Any, Any]]:
    return list(table.items() if hasattr(table, "columns") else enumerate(np.asarray(table).T))


def _distinct(values: Any) -> tuple[np.ndarray, list[Any]]:
    """Each cell's code, and the value of each code, with None for blanks."""
    import pandas as pd

    codes, found = pd.factorize(values)
    return codes, [None if value in ("", MISSING) else _plain(value) for value in found.tolist()]


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, numbers.Real) else str(value)


def _survey(name: Any, values: Any) -> Symbols:
    found = set(_distinct(values)[1]) - {None}
    if not found:
        raise JpgmError(f"x: column {name!r} is blank in every row.")
    if hasattr(values, "cat") and MISSING in values.cat.categories:
        raise JpgmError(f"x: column {name!r} has the category -1, which marks a missing value; rename it.")
    if len(found) > max(len(values) / 2, _MANY_SYMBOLS):
        warn(
            f"x: most values of column {name!r} differ, so as categories they say nothing. Drop an id; "
            "to count the words of a text, pass that column by itself, not in a DataFrame."
        )
    if any(isinstance(value, float) for value in found) or len({isinstance(v, str) for v in found}) > 1:
        raise JpgmError(
            f"x: column {name!r} has values such as {listing(sorted(map(repr, found))[:3])}; "
            "categories are all text or all whole numbers."
        )
    return tuple(sorted(found))


def _look_up(name: Any, values: Any, symbols: Symbols, start: int) -> Int[np.ndarray, " step"]:
    codes, found = _distinct(values)
    ids = {symbol: start + position for position, symbol in enumerate(symbols)}
    for value in found:
        # A column read as the wrong type would otherwise be ignored whole.
        if value is not None and isinstance(value, str) != isinstance(symbols[0], str):
            raise JpgmError(
                f"x: column {name!r} holds {value!r}, and its categories are {listing(map(repr, symbols))}."
            )
    return np.array([*(ids.get(value, MISSING) for value in found), MISSING], np.int32)[codes]
