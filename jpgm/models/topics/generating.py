"""Drawing a corpus. Its size depends on the draws, so this runs on the host."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jpgm.core.checks import as_real_array, check_count
from jpgm.core.display import shown_briefly
from jpgm.core.errors import JpgmError, TooLargeError
from jpgm.core.types import Numbers
from jpgm.data.text.counts import MOST_TOKENS
from jpgm.models.topics.corpus import CountMatrix, check_corpus_size


@shown_briefly
class CorpusDraw(NamedTuple):
    """Each document's topic proportions, and SciPy sparse counts [documents, words]."""

    proportions: Float[np.ndarray, "document topic"]
    counts: CountMatrix


def draw_corpus(
    generator: np.random.Generator,
    topics: np.ndarray,
    alpha: np.ndarray,
    length: Numbers,
    num_samples: int | None,
) -> CorpusDraw:
    from scipy import sparse

    lengths = as_real_array("length", length)
    shape = check_count("num_samples", lengths.size if num_samples is None else num_samples), topics.shape[1]
    check_corpus_size(shape, len(topics))
    if lengths.shape not in ((), shape[:1]) or not np.all((lengths >= 0) & (lengths == np.floor(lengths))):
        raise JpgmError("length: expected a whole number of tokens, or one for each document.")
    lengths = np.broadcast_to(lengths, shape[:1])
    if lengths.sum() > MOST_TOKENS:
        raise TooLargeError(f"length: it makes {lengths.sum():,.0f} tokens; the limit is {MOST_TOKENS:,}.")
    proportions = generator.dirichlet(alpha, shape[0])
    by_topic = generator.multinomial(lengths.astype(np.int64), proportions).T
    documents = np.concatenate([np.repeat(np.arange(shape[0]), own) for own in by_topic])
    sizes = zip(by_topic.sum(axis=1), topics, strict=True)
    words = np.concatenate([generator.choice(shape[1], size, p=p / p.sum()) for size, p in sizes])
    counts = sparse.csr_array((np.ones(len(words), np.int64), (documents, words)), shape)
    return CorpusDraw(proportions, counts)
