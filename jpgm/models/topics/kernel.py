"""LDA's sampler as a kernel for `numpyro.infer.MCMC`."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jpgm.core.checks import check_count
from jpgm.core.errors import JpgmError
from jpgm.inference.sampling.kernel import StepKernel, checked_ids, valid_starts
from jpgm.inference.sampling.topics.sweep import Position
from jpgm.models.topics.blocks import build_sampler
from jpgm.models.topics.corpus import Splitter, learn_corpus
from jpgm.models.topics.priors import check_priors


class TopicKernel(StepKernel):
    """One step is `sweeps` sweeps over the corpus `x`, which is given as for `LDA.fit`.

    `MCMC.get_samples()` holds each draw's "assignments" [tokens], "topics" [topics, words],
    "proportions" [documents, topics], "shares" [topics], "log_likelihood" and "acceptance".
    Tokens are ordered by document, then by column of `counts`; `words` names those columns.
    """

    def __init__(
        self,
        x: Any,
        num_topics: int,
        *,
        alpha: Any = 0.1,
        eta: Any = 0.01,
        sweeps: int = 1,
        words: Any = None,
        tokeniser: Splitter | None = None,
    ) -> None:
        self.alpha, self.eta = check_priors(num_topics, alpha, eta)
        self.counts, vocabulary, _ = learn_corpus(x, words, tokeniser)
        self.words = vocabulary.names if vocabulary else None
        sampler = build_sampler(self.counts, self.alpha, self.eta)
        self.sampler = sampler.replace(sweeps=np.int32(check_count("sweeps", sweeps)))
        super().__init__(self.sampler, self.sampler.start, self.sampler.describe)

    def start_from(self, draws: Mapping[str, jax.Array], positions: Position) -> Position:
        """The rest of a draw follows from its assignments."""
        if "assignments" not in draws:
            raise JpgmError("init_params: expected the entry 'assignments', with a topic for each token.")
        slots, topics = self.sampler.slots, positions.topics
        given, own = (
            checked_ids(draws, "assignments", (len(topics), len(slots))),
            topics.reshape(len(topics), -1),
        )
        valid = ((given >= 0) & (given < len(self.alpha))).all(axis=1)
        given = valid_starts(valid, given, own[:, slots], f"topics run from 0 to {len(self.alpha) - 1}")
        return jax.vmap(self.sampler.at)(own.at[:, slots].set(given).reshape(topics.shape))

    def __repr__(self) -> str:
        return "TopicKernel({:,} topics, {:,} documents, {:,} words)".format(
            len(self.alpha), *self.counts.shape
        )
