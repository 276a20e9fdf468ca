"""The topic model."""

import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array
from jaxtyping import Float, PRNGKeyArray

from jpgm.core.checks import check_count, check_key, host_generator, key_first, report_impossible
from jpgm.core.display import Rows, Tabulated
from jpgm.core.errors import JpgmError, listing
from jpgm.core.probabilities import as_leaf, from_log_table, to_log_table
from jpgm.core.pytree import Pytree, parameter, static
from jpgm.core.tracing import is_traced
from jpgm.data.alignment import axis_labels, by_label, index_of
from jpgm.data.results import annotation, best_ids
from jpgm.data.schema import Schema
from jpgm.data.text.counts import is_one_document, read_documents
from jpgm.data.text.tokeniser import OwnTokeniser, Tokeniser, as_tokeniser
from jpgm.data.vocabulary import Vocabulary, check_size
from jpgm.inference.sampling.topics.fixed import scale_topics
from jpgm.models.topics import completion, inference, reports
from jpgm.models.topics.corpus import Splitter, as_vocabulary, check_corpus_size, learn_corpus
from jpgm.models.topics.fit import TopicFit
from jpgm.models.topics.generating import CorpusDraw, draw_corpus
from jpgm.models.topics.priors import check_priors
from jpgm.models.topics.proportions import Proportions
from jpgm.runtime.streams import streaming

if TYPE_CHECKING:
    import pandas as pd


class LDA(Pytree, Tabulated):
    """Latent Dirichlet allocation, with `topics` [topics, words].

    A document's proportions are Dirichlet(alpha), and each of its tokens draws a topic from them and a
    word from that. Training gives each topic the prior Dirichlet(eta). `shares` is each topic's share
    of the training tokens.
    """

    log_topics: Float[Array, "topic word"]
    alpha: Float[Array, " topic"]
    eta: Float[Array, " topic"]
    shares: Float[Array, " topic"]
    vocabulary: Vocabulary | None = static()
    tokeniser: Tokeniser | OwnTokeniser | None

    kept_when_rebuilt = ()

    def __init__(
        self,
        topics: Any,
        alpha: Any = 0.1,
        eta: Any = 0.01,
        *,
        words: Sequence[str] | None = None,
        tokeniser: Splitter | None = None,
    ) -> None:
        splitter = as_tokeniser(tokeniser)
        names = axis_labels("topics", topics, 1) if words is None else as_vocabulary(words, splitter)
        log_topics = to_log_table("topics", by_label("topics", topics, names), ("topics", "words"))
        alpha, eta = check_priors(len(log_topics), alpha, eta)
        vars(self).update(
            log_topics=log_topics,
            alpha=as_leaf(alpha),
            eta=as_leaf(eta),
            shares=as_leaf(alpha / alpha.sum()),
            vocabulary=check_size("words", names, log_topics.shape[1]),
            tokeniser=splitter,
        )

    @classmethod
    @key_first
    def fit(
        cls,
        key: PRNGKeyArray,
        x: Any,
        num_topics: int,
        *,
        alpha: Any = 0.1,
        eta: Any = 0.01,
        num_sweeps: int = 1000,
        num_warmup: int | None = None,
        thinning: int = 10,
        num_chains: int = 2,
        words: Sequence[str] | None = None,
        tokeniser: Splitter | None = None,
        min_documents: int = 1,
        max_share: float = 1.0,
    ) -> TopicFit:
        """Learn from counts [documents, words], texts or lists of words, by collapsed Gibbs sampling.

        Each chain averages every `thinning`th sweep after the first `num_warmup`, by default half.
        A word of a text or list is kept if it is in at least `min_documents` of the documents, and
        at most the share `max_share`.
        """
        alpha, eta = check_priors(num_topics, alpha, eta)
        if not isinstance(max_share, numbers.Real) or not 0 < float(max_share) <= 1:
            raise JpgmError(f"max_share: expected a share above 0 and at most 1, got {max_share!r}.")
        _check_not_traced()
        counts, vocabulary, splitter = learn_corpus(
            x, words, tokeniser, check_count("min_documents", min_documents), max_share
        )
        blank = cls.from_fields(
            log_topics=None,
            alpha=as_leaf(alpha),
            eta=as_leaf(eta),
            shares=None,
            vocabulary=vocabulary,
            tokeniser=splitter,
        )
        return blank._train(key, counts, num_sweeps, num_warmup, thinning, num_chains)

    @key_first
    def refit(
        self,
        key: PRNGKeyArray,
        x: Any,
        *,
        num_sweeps: int = 1000,
        num_warmup: int | None = None,
        thinning: int = 10,
        num_chains: int = 2,
    ) -> TopicFit:
        """Learn from `x` alone with this model's words and priors, starting from its topics."""
        return self._train(key, self.encode(x), num_sweeps, num_warmup, thinning, num_chains)

    @parameter
    def topics(self) -> Float[np.ndarray, "topic word"]:
        """P(word | topic), as [topics, words]."""
        return from_log_table(self.log_topics)

    @property
    def num_topics(self) -> int:
        return self.alpha.shape[-1]

    @property
    def words(self) -> tuple[str, ...] | None:
        """The name of each column of `topics`, if they have names."""
        return self.vocabulary.names if self.vocabulary else None

    def encode(self, x: Any) -> Any:
        """SciPy sparse counts [documents, words], without the words that the model does not know."""
        _check_not_traced(self)
        return read_documents(Schema(self.vocabulary, True, self.tokeniser), x, self.log_topics.shape[1])

    @streaming
    def marginals(self, x: Any, *, key: PRNGKeyArray, num_sweeps: int = 200) -> Proportions:
        """Sample each document's posterior mean proportions, with the topics fixed."""
        counts, likelihoods = self.encode(x), scale_topics(self.log_topics)
        check_corpus_size(counts.shape, self.num_topics)
        impossible = counts @ np.asarray(likelihoods.is_impossible) > 0
        report_impossible(impossible, not is_one_document(x), "has a word that no topic produces")
        found = inference.infer(
            check_key(key), likelihoods, self.alpha, counts, check_count("num_sweeps", num_sweeps)
        )
        for values in vars(found).values():
            values[impossible] = np.nan
        return Proportions(*(values[0] for values in vars(found).values())) if is_one_document(x) else found

    def annotate(self, x: Any, *, key: PRNGKeyArray, num_sweeps: int = 200) -> "pd.DataFrame":
        """For each document, on its index: its largest topic as "mode", then its proportions."""
        shares = np.atleast_2d(self.marginals(x, key=key, num_sweeps=num_sweeps))
        return annotation(None, best_ids(shares), shares, None if is_one_document(x) else index_of(x))

    def perplexity(self, x: Any) -> float:
        """Estimate each document's proportions from half of its tokens, and score the other half."""
        counts = self.encode(x)
        return completion.perplexity(scale_topics(self.log_topics), self.alpha, counts)

    def top_words(self, n: int = 10) -> list[list[Any]]:
        """Each topic's n most probable words, or their ids where words have no names."""
        top = reports.top_ids(self.log_topics, check_count("n", n)).tolist()
        return [[self.words[word] for word in own] for own in top] if self.words else top

    def coherence(self, x: Any, n: int = 10) -> Float[np.ndarray, " topic"]:
        """Each topic's NPMI, from -1 to 1: how often its n top words share a document of `x`."""
        return reports.npmi(reports.top_ids(self.log_topics, check_count("n", n, 2)), self.encode(x))

    @key_first
    def sample(self, key: PRNGKeyArray, length: Any, num_samples: int | None = None) -> CorpusDraw:
        """Draw documents of `length` tokens: one for each length given, or `num_samples` of one length."""
        _check_not_traced(self)
        alpha = np.asarray(self.alpha, np.float64)
        return draw_corpus(host_generator(key), self.topics, alpha, length, num_samples)

    def to_pyldavis(self, x: Any, *, key: PRNGKeyArray) -> dict[str, Any]:
        """The keyword arguments of `pyLDAvis.prepare`, for the documents `x`."""
        counts = self.encode(x)
        return reports.pyldavis_arguments(self.topics, self.words, counts, self.marginals(counts, key=key))

    def __repr__(self) -> str:
        return "LDA({:,} topics, {:,} words)".format(*self.log_topics.shape[-2:])

    def _rows(self) -> Rows:
        if np.ndim(self.log_topics) == 2:
            yield ["topic", "share", "top words"]
            for topic, (share, words) in enumerate(
                zip(np.asarray(self.shares), self.top_words(), strict=True)
            ):
                yield [str(topic), f"{share:.1%}", listing(words)]

    def _rebuilt(self, arguments: dict[str, Any]) -> "LDA":
        new = super()._rebuilt(arguments)
        return new.replace(shares=self.shares) if new.num_topics == self.num_topics else new

    def _train(self, key: PRNGKeyArray, counts: Any, *schedule: Any) -> TopicFit:
        # NumPyro is slow to import, and only training needs it.
        from jpgm.models.topics.training import train

        return train(key, self, counts, *schedule)


def _check_not_traced(*trees: Any) -> None:
    if is_traced(trees):
        raise JpgmError("LDA packs documents on the host, so it cannot run under jit or vmap.")
