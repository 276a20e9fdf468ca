"""Each query on a chain, for any scorer, shaped for one sequence or a batch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jpgm.core.checks import check_count, check_key, report_impossible
from jpgm.core.display import shown_briefly
from jpgm.core.errors import JpgmError
from jpgm.core.tracing import AnyArray, numpy_for, on_host
from jpgm.core.zeros import infinite_gradient_where_impossible, probe_of
from jpgm.data.results import best_ids
from jpgm.data.sequences.layout import Layout
from jpgm.data.sequences.ragged import Ragged
from jpgm.inference.chain import best_paths, blocks, forward_backward, in_time, short
from jpgm.inference.chain.scaled import known_to_be_safe
from jpgm.inference.chain.scores import (
    MOST_UNROLLED,
    MOST_UNROLLED_IF_NARROW,
    Algorithm,
    Outcome,
    Recursion,
    Scorer,
)
from jpgm.runtime.devices import on_cpu
from jpgm.runtime.executor import array_module
from jpgm.runtime.sequences import NARROW_BATCHES, Footprint, map_sequences

# More than `short` ever takes.
_MANY_STEPS = 2**16
# With so many states, a step of a wide batch outgrows the nearest cache.
_FEWEST_FOR_NARROW_VITERBI = 32


@shown_briefly
class BestPaths(NamedTuple):
    paths: Int[Array, "rank time"]
    scores: Float[Array, " rank"]


class Chains(NamedTuple):
    """Steps for a scorer. Unless `batched`, they are one sequence and results lose the batch.

    `has_padding` says that the scorer restarts inside sequences, which then cannot be cut into blocks.
    `for_posterior` gives values with the same posterior, whose scores keep more of their digits.
    `scoring_numbers` is the scorer's working memory for one step.
    `scoring_work` counts the numbers that scoring all steps touches, if the scorer also runs on NumPy.
    """

    scorer: Scorer
    x: Ragged
    batched: bool
    num_states: int
    has_padding: bool = False
    for_posterior: Callable[[PyTree], PyTree] | None = None
    scoring_numbers: int = 0
    scoring_work: float = np.inf

    def is_short(self, algorithm: Algorithm | None = None) -> bool:
        is_plain = self.scorer.fixed_transition is not None and array_module(self.scorer, self.x) is np
        return is_plain and short.pays(self.x, self.num_states, self.scoring_work, algorithm)

    def log_partition(self) -> Array:
        return self._per_sequence(self._run(forward_backward.log_partition).totals)

    def log_normalisers(self) -> Any:
        """Terms for each step that add up over a sequence to its log partition."""
        return self._run(forward_backward.log_partition).terms

    def filtered(self) -> Any:
        return self._per_step(self._each_step(forward_backward.filtered))

    def marginals(self) -> Any:
        return self._per_step(self._each_step(forward_backward.marginals))

    def pair_marginals(self) -> Any:
        pairs, layout = self._posterior(forward_backward.pair_marginals, self.num_states).steps, self.x.layout
        later = np.delete(np.arange(layout.total), layout.starts[layout.lengths > 0])
        return self._per_step(pairs[later], Layout(np.maximum(layout.lengths - 1, 0)))

    def entropy(self) -> Array:
        terms = self._posterior(forward_backward.entropy, self.num_states).steps
        return self._per_sequence(self.x.layout.sums(terms))

    def viterbi(self) -> Any:
        return self._per_step(self._each_step(best_paths.viterbi))

    def posterior_decode(self) -> Any:
        return self._per_step(best_ids(on_host(self._each_step(forward_backward.marginals))))

    def n_best(self, count: int) -> Any:
        """Outside a trace, only the paths that exist. A batch gets a list, one entry a sequence."""
        count = min(check_count("n", count), self.num_states ** min(int(self.x.lengths.max(initial=0)), 64))
        # These scores are joint ones, so the values must stay as they are.
        joint = self._replace(for_posterior=None)
        paths, _, scores = joint._posterior(best_paths.n_best, count, np.zeros(count))
        scores, found = infinite_gradient_where_impossible(scores, probe_of(self.scorer)), []
        for steps, its_scores in zip(Ragged(paths, self.x.layout), scores, strict=True):
            if not isinstance(paths, np.ndarray):
                found.append(BestPaths(jnp.where(its_scores[:, None] > -jnp.inf, steps.T, -1), its_scores))
            else:
                exist = int((its_scores > -np.inf).sum()) if len(steps) else 1
                found.append(BestPaths(*jax.device_put((steps.T[:exist], its_scores[:exist]))))
        return found if self.batched else found[0]

    def sample(self, key: PRNGKeyArray, num_samples: int | None) -> Any:
        """One sequence gives [draws, time]. A batch keeps time first: [time, draws]."""
        count = 1 if num_samples is None else check_count("num_samples", num_samples)
        factor, key = 1 + count // self.num_states, check_key(key)
        paths = self._posterior(forward_backward.sample_paths, factor, np.zeros(count), key=key).steps
        return self._per_step(paths[:, 0] if num_samples is None else paths if self.batched else paths.T)

    def log_alpha(self) -> Any:
        steps, terms, _ = self._run(forward_backward.forward_messages)
        return self._per_step(steps + self._running_sums(terms))

    def log_beta(self) -> Any:
        steps, terms, _ = self._run(forward_backward.backward_messages)
        return self._per_step(steps + self._running_sums(terms, later=True))

    def log_delta_and_psi(self) -> tuple[PyTree, PyTree]:
        (delta, psi), terms, _ = self._run(best_paths.trellis, self.num_states)
        delta = infinite_gradient_where_impossible(delta + self._running_sums(terms), probe_of(self.scorer))
        return self._per_step(delta), self._per_step(psi)

    def single(self, query: str) -> "Chains":
        if self.batched:
            raise JpgmError(f"x: {query} takes one sequence, not a batch.")
        return self

    def _run(
        self, algorithm: Algorithm, factor: int = 1, *extra: np.ndarray, key: Array | None = None
    ) -> Outcome:
        if self.is_short(algorithm):
            steps, terms = short.query(algorithm, self.scorer, self.x)
        else:
            steps, terms = self._in_chunks(algorithm, factor, extra, key)
        return Outcome(steps, terms, self.x.layout.sums(terms))

    def _in_chunks(
        self,
        algorithm: Algorithm,
        factor: int = 1,
        extra: tuple[np.ndarray, ...] = (),
        key: Array | None = None,
        gives_terms: bool = True,
    ) -> Any:
        fixed, parallel = self.scorer.fixed_transition, in_time.CHOICE.get()
        width = self.num_states * max(factor, self.num_states if fixed is None else 1)
        footprint, is_eager = Footprint(width, self.scoring_numbers), self._is_eager(key)
        own = algorithm if is_eager else blocks.under_trace(algorithm)
        recursion = Recursion(
            self.scorer, key, extra, own, known_to_be_safe(fixed), parallel, is_eager, gives_terms
        )
        in_blocks = is_eager and not self.has_padding and blocks.pays(algorithm, self.scorer, self.x)
        found = blocks.run(recursion, self.x, footprint) if in_blocks else None
        narrow = self._is_quickest_narrow(recursion)
        # Draws follow the chunks, so those must not follow the devices.
        return found or map_sequences(Recursion.on_chunk, recursion, self.x, footprint, key is None, narrow)

    def _is_quickest_narrow(self, recursion: Recursion) -> bool:
        """Whether to pack the steps into a few long rows, which the recursion would unroll."""
        is_plain = recursion.is_eager and self.scorer.fixed_transition is not None and not recursion.parallel
        if not (is_plain and MOST_UNROLLED < self.num_states <= MOST_UNROLLED_IF_NARROW and on_cpu()):
            return False
        are_few = self.x.layout.total <= max(NARROW_BATCHES) * self.x.lengths.max(initial=0)
        if recursion.algorithm is best_paths.viterbi:
            return are_few or self.num_states >= _FEWEST_FOR_NARROW_VITERBI
        return (
            are_few and bool(recursion.scalable) and recursion.algorithm in forward_backward.BY_EITHER_ENGINE
        )

    def _is_eager(self, key: Array | None = None) -> bool:
        return array_module(self.scorer, self.x, key) is np

    def _each_step(self, algorithm: Algorithm) -> Any:
        """The steps of `_posterior`. With many, the terms are collected only to find what is impossible."""
        if self.x.layout.total > _MANY_STEPS and self._is_eager():
            steps, is_possible = self._for_posterior()._in_chunks(algorithm, gives_terms=False)
            if is_possible:
                return steps
            del steps
        return self._posterior(algorithm).steps

    def _for_posterior(self) -> "Chains":
        x = self.x if self.for_posterior is None else self.x.replace(values=self.for_posterior(self.x.values))
        return self._replace(x=x)

    def _posterior(
        self, algorithm: Algorithm, factor: int = 1, *extra: np.ndarray, key: Array | None = None
    ) -> Outcome:
        """Run. A sequence that is impossible or holds a bad id gets NaN or -1, and eagerly a report."""
        steps, terms, totals = self._for_posterior()._run(algorithm, factor, *extra, key=key)
        best = totals if totals.ndim == 1 else totals[:, 0]
        failed, lengths = ~(best > -np.inf), self.x.lengths
        if isinstance(totals, np.ndarray):
            reason = "has a score that is NaN" if np.isnan(best).any() else "has probability zero"
            report_impossible(failed, self.batched, reason, "sequence")
            if not failed.any():
                return Outcome(steps, terms, totals)
        is_void = failed[np.repeat(np.arange(len(lengths)), lengths)].reshape(-1, *[1] * (steps.ndim - 1))
        void = -1 if steps.dtype.kind == "i" else np.nan
        return Outcome(numpy_for(totals).where(is_void, void, steps), terms, totals)

    def _running_sums(self, terms: AnyArray, later: bool = False) -> Any:
        """Sum each sequence's terms up to each step, or else after it."""
        xp = numpy_for(terms)
        parts = [part if xp is jnp else part.astype(np.float64) for part in Ragged(terms, self.x.layout)]
        if later:
            sums = [xp.append(xp.cumsum(part[:0:-1])[::-1], 0)[: len(part)] for part in parts]
        else:
            sums = [xp.cumsum(part) for part in parts]
        return xp.concatenate([terms[:0], *sums]).astype(terms.dtype)[:, None]

    def _per_step(self, values: AnyArray, layout: Layout | None = None) -> Any:
        values = jax.device_put(values)
        return self.x.replace(values=values, layout=layout or self.x.layout) if self.batched else values

    def _per_sequence(self, values: AnyArray) -> Array:
        return jax.device_put(values if self.batched else values[0])
