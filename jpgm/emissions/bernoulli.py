"""Features that are present or absent."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from jpgm.core import probabilities
from jpgm.core.display import likeliest
from jpgm.core.errors import JpgmError
from jpgm.core.pytree import parameter, static
from jpgm.core.tracing import has_tracers, numpy_for
from jpgm.core.zeros import Zeros, named_zeros
from jpgm.data.arrays import is_frame
from jpgm.data.missing import count_values, refuse_signed
from jpgm.data.ragged import Ragged
from jpgm.emissions import counts
from jpgm.emissions.base import Weights
from jpgm.emissions.counts import Counts, Entries
from jpgm.emissions.tabular import Tabular


class Bernoulli(Tabular):
    """Each feature is present with probs[state, feature], by itself. Any count above 0 is present.

    After learning, a posterior passes over a value that no state gives a feature.
    """

    log_probs: Float[Array, "state feature 2"]
    unseen_is_missing: bool = static()

    takes_sparse: ClassVar[bool] = True

    def __init__(self, probs: Any) -> None:
        vars(self).update(pandas_table=probs if is_frame(probs) else None)
        probs = probabilities.as_numbers("probs", probs)
        if probs.ndim != 2 or not probs.size:
            raise JpgmError(f"probs: expected the shape [states, features], got {list(probs.shape)}.")
        if not has_tracers(probs) and not ((probs >= 0) & (probs <= 1)).all():
            raise JpgmError("probs: each must be from 0 to 1.")
        both = numpy_for(probs).stack([1 - probs, probs], axis=-1)
        vars(self).update(
            log_probs=probabilities.to_log_table("probs", both, both.shape), unseen_is_missing=False
        )
        vars(self).update(zeros=named_zeros(log_probs=Zeros.of_rows(both)))

    @classmethod
    def blank(cls, x: Ragged, num_states: int) -> Self:
        values = x.values
        if isinstance(values, np.ndarray) and values.dtype.kind == "i" and values.min() < 0 and values.all():
            refuse_signed("x", count_values(np.sign(values)), "0 in its place")
        return cls(np.full((num_states, counts.count_words(x, num_states)), 0.5))

    @parameter
    def probs(self) -> Any:
        return super().probs[..., 1]

    @property
    def width(self) -> int:
        return self.log_probs.shape[-2]

    def encode(self, x: Ragged) -> Any:
        if hasattr(x.values, "indptr") and not x.values.has_canonical_format:
            x = x.replace(values=x.values.tocoo().tocsr())
        found = counts.encode_counts(x, self.width)
        if isinstance(found, Entries):
            return found.replace(count=np.sign(found.count))
        xp = numpy_for(found)
        return xp.where(xp.isinf(found), found, xp.sign(found))

    def log_prob(self, x: Counts) -> Float[Array, "step state"]:
        logs = self.log_probs
        if self.unseen_is_missing:
            logs = jnp.where((logs == -jnp.inf).all(axis=0, keepdims=True), 0, logs)
        if not isinstance(x, Entries):
            absent, present = (counts.log_product((x == v).astype(x.dtype), logs[..., v]) for v in (0, 1))
            return counts.spoilt(x, absent + present)
        # Start from a row with nothing in it. Zeros are counted apart, as they cannot be taken back.
        zero = logs == -jnp.inf
        table = jnp.concatenate([jnp.where(zero, 0, logs), zero.astype(logs.dtype)])
        sums = table[..., 0].sum(axis=1)[None] + counts.product(x, table[..., 1] - table[..., 0])
        scores, zeros = jnp.split(sums, 2, axis=1)
        return jnp.where(zeros > 0, -jnp.inf, scores)

    def statistics(self, x: Counts, weights: Weights) -> Float[Array, "state feature 2"]:
        if not isinstance(x, Entries):
            return jnp.stack(
                [counts.by_word((x == v).astype(x.dtype), weights, self.width) for v in (0, 1)], -1
            )
        present = counts.by_word(x, weights, self.width)
        return jnp.stack([jnp.maximum(weights.sum(axis=0)[:, None] - present, 0), present], axis=-1)

    def sample(self, key: PRNGKeyArray, states: Int[Array, " step"]) -> Int[Array, "step feature"]:
        return jax.random.bernoulli(key, jnp.exp(self.log_probs[states, :, 1])).astype(jnp.int32)

    def guess(self, x: Counts, weights: Weights) -> Float[Array, "step feature"]:
        return (jnp.matmul(weights, jnp.exp(self.log_probs[..., 1]), precision="highest") > 0.5).astype(
            jnp.int32
        )

    def features(self, x: Any) -> Float[np.ndarray, "step feature"]:
        return counts.embedded(x, self.width, proportions=False)

    def column(self, position: int) -> Self:
        return jax.tree.map(lambda x: x[:, position : position + 1] if x.ndim else x, self)

    def describe(self, state: int) -> str:
        return likeliest(self.probs[state], None)

    def _sum_entries(self, x: Counts, table: Array) -> Float[Array, "step state"]:
        return Bernoulli.log_prob(self.replace(log_probs=table), x)

    def __repr__(self) -> str:
        return f"Bernoulli({self.width:,} features)"
