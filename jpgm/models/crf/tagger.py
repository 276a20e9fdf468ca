"""A CRF that takes and gives strings."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jax import Array

from jpgm.core.checks import check_count
from jpgm.core.display import Rows, Tabulated
from jpgm.core.errors import JpgmError
from jpgm.core.layout import Layout
from jpgm.core.pytree import Pytree, static
from jpgm.data.alignment import index_of
from jpgm.data.categories import learn_categories
from jpgm.data.long_tables import Source
from jpgm.data.missing import is_blank
from jpgm.data.ragged import Ragged
from jpgm.data.sparse import Sparse
from jpgm.data.text.attributes import learn_attributes, look_up, strongest, strongest_rows
from jpgm.data.text.template import parse_template
from jpgm.data.vocabulary import Label, Vocabulary, as_text
from jpgm.learning.fit import Fit
from jpgm.learning.log_linear.objective import LogLinear, LogLinearProblem, fit_from_zero
from jpgm.models.crf.crf import CRF, FAR, check_num_labels
from jpgm.models.crf.evaluation import Evaluation, evaluate
from jpgm.models.crf.inputs import Features
from jpgm.models.crf.tagger_inputs import read_labels, read_sentences
from jpgm.models.crf.training import LabelledChains
from jpgm.models.features.numeric import zero_weights
from jpgm.models.features.origin import find_origin
from jpgm.models.path_queries import each_step
from jpgm.runtime.streams import streaming

if TYPE_CHECKING:
    import pandas as pd

# CRFsuite stops at the same gain.
TOLERANCE = 1e-6


class Tagger(Pytree, LogLinear, Tabulated):
    """`features` is a list of sentences. A token is a list or dict of features, or a template's columns.

    Only if it `reads_characters` may a sentence be a string. `label_column`, a number or a CoNLL-U field,
    and `segments` say how the command line reads files for it.
    """

    crf: CRF
    state_attributes: Vocabulary = static()
    edge_attributes: Vocabulary | None = static()
    template: str | None = static()
    reads_characters: bool = static()
    label_column: int | str | None = static(default=None)
    segments: bool = static(default=False)

    @classmethod
    def fit(
        cls,
        features: Any,
        labels: Any,
        *,
        template: str | None = None,
        min_count: int = 1,
        forbidden: Any = None,
        **options: Any,
    ) -> Fit[Self]:
        """Learn from zero. `options` are those of `fit_gradient`, but `l2` is 1 and `pairs` is "seen"."""
        named, layout, characters = read_sentences(features, template, allow_text=True)
        known, least = read_labels(labels, layout, index_of(features)), check_count("min_count", min_count)
        if not (found := learn_categories("labels", known.values, minus_one_is_missing=False)):
            raise JpgmError("labels: it holds no names to learn from.")
        names, size = found.names, len(found.names)
        check_num_labels(size)
        vocabularies, sparse = {}, {}
        for table in list(named):
            vocabularies[table], sparse[table] = learn_attributes(named.pop(table), least)
        if not any(vocabulary.names for vocabulary in vocabularies.values()):
            raise JpgmError(
                f"features: none occurs {least} times or more, so there is nothing to learn from."
            )
        moves = template is None or parse_template(template).has_transitions
        crf = CRF(
            transition=np.zeros((size, size)) if moves else None, labels=names, forbidden=forbidden
        ).replace(
            **{table: zero_weights(x, *[size] * (1 + (table == "edge"))) for table, x in sparse.items()},
            origin=find_origin(sparse["state"], FAR),
        )
        tagger = cls(crf, vocabularies["state"], vocabularies.get("edge"), template, characters)
        return fit_from_zero(tagger, _Encoded(sparse, layout), known, {"tolerance": TOLERANCE} | options)

    @property
    def labels(self) -> tuple[Label, ...]:
        """The labels, in the order of the columns of `marginals`."""
        return self.crf.labels or ()

    @property
    def attributes(self) -> tuple[str, ...]:
        """The name of each row of `crf.state`."""
        return self.state_attributes.names

    def encode(self, features: Any) -> Any:
        """The x that `crf` takes, also through `jit`. Attributes that training did not keep are ignored."""
        return self.crf.encode(self._encode(features).x)

    @streaming
    def mode(self, features: Any, *, hidden: Any = None) -> list[list[str]]:
        """The most probable labels of each sentence. `hidden` forces some, and is None elsewhere."""
        x, known = self._read(features, hidden)
        return [labels.tolist() for labels in self._decode(self.crf.chains(x, known).viterbi())]

    @streaming
    def marginals(self, features: Any, *, hidden: Any = None) -> Ragged:
        """For each sentence, [tokens, labels]."""
        x, known = self._read(features, hidden)
        return self.crf.marginals(x, hidden=known)

    def annotate(self, features: Any, *, hidden: Any = None) -> "pd.DataFrame":
        """For each token, by sentence and step: "mode", then the probability of each label."""
        x, known = self._read(features, hidden)
        steps = x.state if isinstance(x, Features) else x
        steps = steps.with_source(Source(index_of(features)))
        return self.crf.annotate(x._replace(state=steps) if isinstance(x, Features) else steps, hidden=known)

    def confidence(self, features: Any, *, hidden: Any = None) -> list[list[tuple[str, float]]]:
        """The labels of `mode`, each with its marginal probability."""
        chains = self.crf.chains(*self._read(features, hidden))
        paths = chains.viterbi()
        shares = np.take_along_axis(
            np.asarray(chains.marginals().values), np.asarray(paths.values)[:, None], 1
        )
        both = zip(self._decode(paths), paths.replace(values=shares[:, 0]), strict=True)
        return [list(zip(labels.tolist(), own.tolist(), strict=True)) for labels, own in both]

    def n_best(self, features: Any, n: int, *, hidden: Any = None) -> list[list[tuple[list[str], float]]]:
        """For each sentence, its n most probable labellings with their probabilities."""
        chains = self.crf.chains(*self._read(features, hidden))
        return [
            list(
                zip(
                    self._decode(paths).tolist(),
                    np.exp(np.minimum(np.asarray(scores) - total, 0)).tolist(),
                    strict=True,
                )
            )
            for (paths, scores), total in zip(
                chains.n_best(n), np.asarray(chains.log_partition()), strict=True
            )
        ]

    @streaming
    def log_prob(self, features: Any, hidden: Any = None) -> Array:
        """log P(labels | features) for each sentence."""
        return self.crf.log_prob(*self._read(features, hidden))

    def evaluate(self, features: Any, labels: Any) -> Evaluation:
        """Token accuracy and chunk scores. A label that training never saw is simply an error."""
        found = self.mode(features)
        gold = read_labels(labels, Layout(list(map(len, found))), index_of(features))
        if not gold.layout.total or is_blank(gold.values).any():
            raise JpgmError("labels: evaluation needs some tokens, and the right label of each.")
        gold_text, found_text = ([list(map(as_text, own)) for own in side] for side in (gold, found))
        return evaluate(gold_text, found_text, list(map(as_text, self.labels)))

    def top_features(self, n: int = 10) -> dict[str, list[tuple[str, float]]]:
        """For each label, the n attributes with the largest positive weights."""
        return strongest(self.crf.state, self.attributes, self.labels, n)

    @property
    def tables(self) -> dict[str, Any]:
        return self.crf.tables

    @property
    def exact_tables(self) -> dict[str, Any]:
        return self.crf.exact_tables

    def with_tables(self, tables: Mapping[str, Any], exact: bool = False) -> Self:
        return self.replace(crf=self.crf.with_tables(tables, exact))

    def examples(self, x: Any, hidden: Any, sample_weight: Any = None) -> LabelledChains:
        return self.crf.examples(*self._read(x, hidden), sample_weight)

    def gradient_problem(self, x: Any, *, pairs: str = "seen", **options: Any) -> LogLinearProblem:
        return LogLinearProblem(self, x, pairs=pairs, **options)

    scaling_problem = gradient_problem

    def held_out_examples(self, x: Any, hidden: Any) -> LabelledChains:
        """No weights could make an unseen label possible, so it is left out of the score."""
        encoded = self._encode(x)
        known, seen = read_labels(hidden, encoded.layout, index_of(x)), set(self.labels)
        known.values[[label not in seen for label in known.values]] = None
        return self.crf.examples(encoded.x, known)

    def __repr__(self) -> str:
        return f"Tagger({len(self.labels)} labels, {len(self.attributes):,} attributes)"

    def _rows(self) -> Rows:
        state = self.crf.state
        return strongest_rows(self.top_features(5)) if state is not None and state.ndim == 2 else ()

    def _decode(self, ids: Any) -> Any:
        assert self.crf.state_names
        return each_step(self.crf.state_names.decode, ids)

    def _encode(self, features: Any) -> "_Encoded":
        if isinstance(features, _Encoded):
            return features
        named, layout, _ = read_sentences(features, self.template, self.reads_characters)
        known = {"state": self.state_attributes, "edge": self.edge_attributes or Vocabulary(())}
        return _Encoded({table: look_up(own, known[table]) for table, own in named.items()}, layout)

    def _read(self, features: Any, hidden: Any) -> tuple[Any, Ragged | None]:
        encoded = self._encode(features)
        return encoded.x, None if hidden is None else read_labels(hidden, encoded.layout, index_of(features))


class _Encoded:
    def __init__(self, sparse: dict[str, Sparse], layout: Layout) -> None:
        batches = {table: Ragged(x, layout) for table, x in sparse.items()}
        self.x, self.layout = Features(**batches) if "edge" in batches else batches["state"], layout
