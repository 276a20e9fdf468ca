"""Bags of words."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jpgm.core import probabilities
from jpgm.core.checks import check_count
from jpgm.core.indexing import take
from jpgm.core.namespace import cond, log_gamma, map_first_axis, namespace
from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import detached
from jpgm.core.types import Numbers
from jpgm.core.zeros import Factored
from jpgm.data.sequences.ragged import Ragged
from jpgm.emissions import counts
from jpgm.emissions.base import Observations, Scores, Weights
from jpgm.emissions.counts import Compressed, Counts, Entries
from jpgm.emissions.encoding import if_finite
from jpgm.emissions.poisson import log_pmf
from jpgm.emissions.stored_entries import Stretch, map_entries
from jpgm.emissions.tabular import Tabular
from jpgm.runtime.compiling import Effort
from jpgm.runtime.devices import on_cpu

_ROWS_FOR_LENGTH = 1000
_LARGE_COUNT = 64


class Multinomial(Tabular):
    """Word counts, dense or sparse: P(counts | total, state) = total! * product of probs^count / count!

    Where some counts are missing, it is the probability of the others given their own total.
    After learning, a posterior treats as missing a word that no state emits.

    Args:
        probs: P(word | state), [states, words].
        length: The number of words in a sample.

    Example:
        >>> import jpgm
        >>> words = jpgm.Multinomial([[0.8, 0.2], [0.3, 0.7]])
        >>> jpgm.Mixture([0.5, 0.5], words).mode([[5, 1], [0, 3]]).tolist()
        [0, 1]
    """

    log_probs: Float[Array, "state word"]
    length: Float[Array, ""]

    takes_sparse = True
    _uses_namespace = True

    def __init__(self, probs: Numbers, length: int = 1) -> None:
        self._store(probs, probs, ("states", "words"))
        vars(self).update(length=probabilities.as_leaf(check_count("length", np.asarray(length).item())))

    @classmethod
    def blank(cls, x: Ragged, num_states: int) -> Self:
        words = counts.count_words(x, num_states)
        found = counts.encode_counts(x.replace(values=x.values[:_ROWS_FOR_LENGTH]), words)
        total = np.nansum(counts.values_of(found), dtype=float)
        logs = probabilities.as_leaf(np.full((num_states, words), -np.log(words)))
        return cls([[1]], max(round(total / len(found)), 1)).replace(log_probs=logs)

    @property
    def width(self) -> int:
        return self.log_probs.shape[-1]

    def encode(self, x: Ragged) -> Observations:
        return counts.encode_counts(x, self.width)

    def log_prob(self, x: Counts) -> Scores:
        return self._log_prob(x, self._table())

    def relative_log_prob(self, x: Counts) -> Scores:
        return self._relative_log_prob(x, self._table())

    def _log_prob(self, x: Counts, table: Array) -> Scores:
        xp = namespace(counts.values_of(x), self.log_probs)
        if isinstance(x, Entries):
            own = xp.where(self._ignored()[0, x.word], 0, x.count)
            total, repeats = counts.by_row(x, xp.stack([own, _log_factorial(own)], axis=2).sum(axis=1)).T
        else:
            own = self._counted(x)
            total, repeats = own.sum(axis=1), _log_factorial(own).sum(axis=1)
        plain = self._scores(x, table) + (_log_factorial(total) - repeats)[:, None]

        def careful() -> Array:
            found = self._by_poisson(x, own, total)
            return xp.where(xp.isfinite(plain) & xp.isfinite(found), found, plain)

        return cond(own.max(initial=0) > _LARGE_COUNT, careful, lambda: plain)

    def _relative_log_prob(self, x: Counts, table: Array) -> Scores:
        xp = namespace(table)
        top = detached(table.max(axis=0, keepdims=True))
        return self._scores(x, table - xp.where(top == -np.inf, 0, top))

    def for_ranking_sparse_rows(self, effort: Effort) -> tuple[Any, Effort]:
        if (logs := if_finite(self.log_probs)) is None:
            return self, effort
        if len(logs) == 2 and on_cpu():
            return _LogOdds(probabilities.as_leaf(logs[1] - logs[0]), effort), "none"
        return _Ranking(probabilities.as_leaf((logs - logs.max(axis=0)).T)), effort

    def statistics(self, x: Counts, weights: Weights) -> Float[Array, "state word"]:
        xp = namespace(counts.values_of(x), self.log_probs)
        if isinstance(x, Entries):
            return counts.by_word(x, weights, self.width)
        seen, missing = xp.nan_to_num(x), xp.isnan(x).astype(x.dtype)
        # A missing count is expected to stand to the others as its probability does to theirs.
        scale = weights * seen.sum(axis=1, keepdims=True) / self._seen_mass(x)
        expected = xp.exp(self.log_probs) * counts.by_word(missing, scale, self.width)
        return counts.by_word(seen, weights, self.width) + expected

    def has_closed_form(self, x: Ragged) -> bool:
        return hasattr(x.values, "indptr") or not np.isnan(self.encode(x)).any()

    def sample(self, key: PRNGKeyArray, states: Int[Array, " step"]) -> Int[Array, "step word"]:
        return jax.random.multinomial(key, self.length, jnp.exp(self.log_probs)[states]).astype(jnp.int32)

    def features(self, x: Counts) -> Float[np.ndarray, "step feature"]:
        return counts.embedded(x, self.width, proportions=True)

    def __repr__(self) -> str:
        return f"Multinomial({self.width:,} words)"

    def _by_poisson(self, x: Counts, own: Array, total: Float[Array, " step"]) -> Scores:
        """Counts are Poisson, given their total. In that form no large terms cancel."""
        xp = namespace(counts.values_of(x), self.log_probs)
        probs, listed = self._probs(), (own > 0).astype(own.dtype)
        if isinstance(x, Entries):
            # Sums of the coarse parts are exact, so what is left over keeps its digits.
            coarse = detached(xp.round(probs * 2**20) / 2**20)
            present, scale = x.replace(count=listed), xp.broadcast_to(total, (len(probs), len(total)))
            absent = sum(p.sum(axis=1)[None] - counts.product(present, p) for p in (coarse, probs - coarse))
        else:
            scale = (total[:, None] / self._seen_mass(x)).T
            absent = counts.product((x == 0).astype(x.dtype), probs)

        def one_state(state: tuple[Array, Array]) -> Array:
            if not isinstance(x, Entries):
                return log_pmf(own, listed * state[0][None] * state[1][:, None]).sum(axis=1)
            terms = log_pmf(own, listed * state[0][x.word] * state[1][x.row, None])
            return counts.by_row(x, terms.sum(axis=1))

        return map_first_axis(one_state, (probs, scale)).T - scale.T * absent - log_pmf(total, total)[:, None]

    def _factored(self, x: Counts, logs: Array, tables: tuple[Array, ...], relative: bool) -> Factored:
        seen = x if isinstance(x, Entries) else self._counted(x)
        count, *sums = (counts.product(seen, table) for table in tables)
        score = self._relative_log_prob if relative else self._log_prob
        log = score(x, jnp.where(self._ignored(), 0, logs))
        # A fractional power of zero has a derivative that is infinite.
        parts = seen.replace(count=seen.count % 1) if isinstance(seen, Entries) else seen % 1
        steep = (counts.product(parts, tables[0]) > 0) & (count <= 2)
        return Factored.of_product(jnp.where(steep, jnp.inf, log), count, *sums)

    def _probs(self) -> Float[Array, "state word"]:
        return self.probs if self.zeros else namespace(self.log_probs).exp(self.log_probs)

    def _counted(self, x: Array) -> Float[Array, "step word"]:
        xp = namespace(x, self.log_probs)
        return xp.where(self._ignored() | xp.isnan(x), 0, x)

    def _scores(self, x: Counts, table: Array) -> Scores:
        xp = namespace(counts.values_of(x), table)
        if isinstance(x, Entries):
            return counts.log_product(x, table)
        seen = self._counted(x)
        normaliser = seen.sum(axis=1, keepdims=True) * xp.log(self._seen_mass(x))
        return counts.nan_where_invalid(x, counts.log_product(seen, table) - normaliser)

    def _seen_mass(self, x: Array) -> Scores:
        xp = namespace(x, self.log_probs)
        mass = counts.product((~xp.isnan(x)).astype(x.dtype), self._probs())
        return xp.where(xp.isnan(x).any(axis=1, keepdims=True) & (mass > 0), mass, 1)


class _Ranking(Pytree):
    """With words first, the table is gathered from several times as fast."""

    table: Float[Array, "word state"]

    def encode(self, x: Ragged) -> Compressed:
        return counts.compressed(x, len(self.table))

    def relative_log_prob(self, x: Compressed) -> Scores:
        return counts.product(x.entries(), self.table.T)


class _LogOdds(Pytree):
    """Two states need only the log odds of the second. Encoding a row adds those up."""

    of_words: Float[Array, " word"]
    effort: Effort = static()

    def encode(self, x: Ragged) -> tuple[Float[np.ndarray, " step"]]:
        """In a tuple, a sum that has overflowed to NaN is not taken for a missing one."""
        table, odds = self.of_words, np.zeros(x.layout.total, self.of_words.dtype)
        with np.errstate(all="ignore"):
            for rows, own in map_entries(_terms, table, x, len(table), self.effort, sums_rows=True):
                odds[rows] += own
        return (odds,)

    def relative_log_prob(self, x: tuple[Array]) -> Scores:
        # The likelier state scores 0, or large odds would round away its prior.
        xp = namespace(*x)
        return xp.minimum(xp.stack([-x[0], x[0]]), 0).T


def _terms(table: Float[Array, " word"], stretch: Stretch) -> Float[Array, " entry"]:
    words, counts, _ = stretch.read()
    return counts * take(table, words)


def _log_factorial(count: Array) -> Array:
    # Float32 gammaln is not quite 0 at 1 and 2, and there is a term for every word.
    return namespace(count).where((count == 0) | (count == 1), 0, log_gamma(count + 1))
