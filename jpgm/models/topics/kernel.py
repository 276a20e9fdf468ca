"""LDA's sampler as a kernel for `numpyro.infer.MCMC`."""

import jax
import numpy as np

from jpgm.core.checks import check_count
from jpgm.core.errors import JpgmError
from jpgm.core.types import Numbers
from jpgm.data.text.counts import Documents
from jpgm.inference.sampling.kernel import Draw, SamplerKernel, checked_ids, valid_starts
from jpgm.inference.sampling.topics.sweep import Position
from jpgm.models.topics.blocks import build_sampler, check_priors
from jpgm.models.topics.corpus import Splitter, Words, learn_corpus


class TopicKernel(SamplerKernel):
    """LDA's collapsed Gibbs sampler, to run in `numpyro.infer.MCMC`.

    `MCMC.get_samples()` holds each draw's "assignments" [tokens], "topics" [topics, words],
    "proportions" [documents, topics], "shares" [topics], "log_likelihood" and "acceptance".
    Tokens are ordered by document, then by column of `counts`; `words` names those columns.

    Args:
        x: The corpus. It, `num_topics`, `alpha`, `eta`, `words` and `tokeniser` are as for `LDA.fit`.
        sweeps: How often one step redraws every token.
    """

    def __init__(
        self,
        x: Documents,
        num_topics: int,
        *,
        alpha: Numbers = 0.1,
        eta: Numbers = 0.01,
        sweeps: int = 1,
        words: Words | None = None,
        tokeniser: Splitter | None = None,
    ) -> None:
        self.alpha, self.eta = check_priors(num_topics, alpha, eta)
        self.counts, vocabulary, _ = learn_corpus(x, words, tokeniser)
        self.words = vocabulary.names if vocabulary else None
        sampler = build_sampler(self.counts, self.alpha, self.eta)
        self.sampler = sampler.replace(sweeps=np.int32(check_count("sweeps", sweeps)))
        super().__init__(self.sampler, self.sampler.start, self.sampler.describe)

    def _start_from(self, draws: Draw, positions: Position) -> Position:
        """The rest of a draw follows from its assignments."""
        if "assignments" not in draws:
            raise JpgmError("init_params: expected the entry 'assignments', with a topic for each token.")
        slots, topics = self.sampler.slots, positions.topics
        given = checked_ids(draws, "assignments", (len(topics), len(slots)))
        own = topics.reshape(len(topics), -1)
        valid = ((given >= 0) & (given < len(self.alpha))).all(axis=1)
        given = valid_starts(valid, given, own[:, slots], f"topics run from 0 to {len(self.alpha) - 1}")
        return jax.vmap(self.sampler.at)(own.at[:, slots].set(given).reshape(topics.shape))

    def __repr__(self) -> str:
        documents, words = self.counts.shape
        return f"TopicKernel({len(self.alpha):,} topics, {documents:,} documents, {words:,} words)"
