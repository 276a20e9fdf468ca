"""A CRF's batch as arrays [sequence, time, ...], whose lengths are data and so may be traced."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, PyTree

from jpgm.core.errors import JpgmError
from jpgm.core.layout import Layout
from jpgm.core.pytree import Pytree
from jpgm.core.tracing import AnyArray, numpy_for, value_check
from jpgm.core.types import Column
from jpgm.data.arrays import as_array
from jpgm.data.ragged import Ragged
from jpgm.data.types import Labels
from jpgm.inference.chain.queries import Chains
from jpgm.inference.chain.running import Scorer
from jpgm.inference.chain.scores import Scores
from jpgm.models.crf.inputs import Features, Input
from jpgm.models.features.exact import EncodedFeatures


class Padded:
    """`x` and `hidden` as Ragged batches of equal lengths, with zeros and missing labels as padding."""

    def __init__(self, x: Input, hidden: Labels | None, lengths: Column, unknown: int) -> None:
        encoded, x = (x, x.high) if isinstance(x, EncodedFeatures) else (None, x)
        parts = list(x) if isinstance(x, Features) else [x]
        if not all(getattr(part, "ndim", 0) >= 3 for part in parts):
            raise JpgmError("x: with `lengths`, expected an array [sequences, time, features].")
        count, time = parts[0].shape[:2]
        lengths = as_array("lengths", lengths)
        if lengths.shape != (count,) or lengths.dtype.kind not in "iu":
            raise JpgmError(f"lengths: expected {count} whole numbers, one for each sequence.")
        self._valid = (lengths >= 0) & (lengths <= time)
        _check_lengths(lengths, self._valid, time)
        self._real = lengths[:, None] > np.arange(time)[None]
        self.x = self._batch(x)
        if encoded:
            low = None if encoded.low is None else self._batch(encoded.low)
            self.x = encoded.replace(high=self.x, low=low)
        self.hidden = None if hidden is None else self._as_ragged("hidden", hidden, unknown)

    def mask(self, chains: Chains) -> Chains:
        steps = chains.x.values, self._real.ravel(), self._valid.repeat(self._real.shape[1])
        return chains._replace(
            scorer=_Masked(chains.scorer), x=chains.x.replace(values=steps), has_padding=True
        )

    def restore(self, steps: Ragged, filler: int) -> Array:
        values = steps.values.reshape(*self._real.shape, *steps.values.shape[1:])
        return jax.device_put(self._fill(values, filler))

    def _batch(self, x: Input) -> Input:
        return Features(*map(self._batch, x)) if isinstance(x, Features) else self._as_ragged("x", x, 0)

    def _as_ragged(self, where: str, steps: Input | Labels, filler: int) -> Ragged:
        values = as_array(where, steps)
        if values.shape[:2] != self._real.shape or values.dtype.kind not in "biuf":
            raise JpgmError(f"{where}: expected numbers whose shape begins {list(self._real.shape)}.")
        values = self._fill(values.astype(int) if values.dtype.kind in "bu" else values, filler)
        count, time = self._real.shape
        return Ragged(values.reshape(count * time, *values.shape[2:]), Layout(np.full(count, time)))

    def _fill(self, values: AnyArray, filler: int) -> AnyArray:
        real = self._real.reshape(*self._real.shape, *[1] * (values.ndim - 2))
        return numpy_for(values, real).where(real, values, filler)


@value_check
def _check_lengths(lengths: AnyArray, valid: AnyArray, time: int) -> None:
    if not valid.all():
        raise JpgmError(f"lengths: expected numbers from 0 to {time}, got {lengths[~valid][0]}.")


class _Masked(Pytree):
    """Each step of padding becomes a chain of its own, with one path, which scores 0."""

    scorer: Scorer

    @property
    def fixed_transition(self) -> Float[Array, "label label"] | None:
        return self.scorer.fixed_transition

    def scores(self, values: tuple[PyTree, Array, Array], restart: Bool[Array, "time batch"]) -> Scores:
        steps, real, valid = values
        scores = self.scorer.scores(steps, restart | ~real)
        only = jnp.arange(len(scores.initial)) == scores.initial.argmax()
        filler = jnp.where(only, -scores.initial, -jnp.inf)[None, None]
        evidence = jnp.where(real[..., None], scores.evidence, filler)
        return scores.replace(evidence=jnp.where(valid[..., None], evidence, jnp.nan))
