"""A CRF that takes and gives strings."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from jax import Array

from jpgm.core.checks import check_count
from jpgm.core.display import Rows, Tabulated
from jpgm.core.errors import JpgmError
from jpgm.core.layout import Layout
from jpgm.core.pytree import Pytree, static
from jpgm.data.ragged import Ragged
from jpgm.data.sparse import Sparse
from jpgm.data.vocabulary import Vocabulary, survey
from jpgm.features.attributes import learn_attributes, look_up, strongest, strongest_rows
from jpgm.features.numeric import zero_weights
from jpgm.features.origin import find_origin
from jpgm.features.template import parse_template
from jpgm.learning.fit import Fit
from jpgm.learning.log_linear import LogLinear, LogLinearProblem, fit_from_zero
from jpgm.runtime.streams import streaming
from jpgm.sequences.crf import CRF, FAR, check_num_labels
from jpgm.sequences.crf_inputs import Features
from jpgm.sequences.crf_training import LabelledChains
from jpgm.sequences.evaluation import Evaluation, evaluate
from jpgm.sequences.tagger_inputs import read_labels, read_sentences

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
        known, least = read_labels(labels, layout), check_count("min_count", min_count)
        names, size = survey("labels", known)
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
    def labels(self) -> tuple[str, ...]:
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
        return [labels.tolist() for labels in self.crf.decode(self.crf.mode(x, hidden=known))]

    @streaming
    def marginals(self, features: Any, *, hidden: Any = None) -> Ragged:
        """For each sentence, [tokens, labels]."""
        x, known = self._read(features, hidden)
        return self.crf.marginals(x, hidden=known)

    def confidence(self, features: Any, *, hidden: Any = None) -> list[list[tuple[str, float]]]:
        """The labels of `mode`, each with its marginal probability."""
        chains = self.crf.chains(*self._read(features, hidden))
        paths = chains.viterbi()
        shares = np.take_along_axis(
            np.asarray(chains.marginals().values), np.asarray(paths.values)[:, None], 1
        )
        both = zip(self.crf.decode(paths), paths.replace(values=shares[:, 0]), strict=True)
        return [list(zip(labels.tolist(), own.tolist(), strict=True)) for labels, own in both]

    def n_best(self, features: Any, n: int, *, hidden: Any = None) -> list[list[tuple[list[str], float]]]:
        """For each sentence, its n most probable labellings with their probabilities."""
        chains = self.crf.chains(*self._read(features, hidden))
        return [
            list(
                zip(
                    self.crf.decode(paths),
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
        gold = read_labels(labels, Layout(list(map(len, found))))
        if not gold.layout.total or None in gold.values:
            raise JpgmError("labels: evaluation needs some tokens, and the right label of each.")
        return evaluate([own.tolist() for own in gold], found, self.labels)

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
        known = read_labels(hidden, encoded.layout)
        known.values[~np.isin(known.values.astype(str), self.labels)] = None
        return self.crf.examples(encoded.x, known)

    def __repr__(self) -> str:
        return f"Tagger({len(self.labels)} labels, {len(self.attributes):,} attributes)"

    def _rows(self) -> Rows:
        state = self.crf.state
        return strongest_rows(self.top_features(5)) if state is not None and state.ndim == 2 else ()

    def _encode(self, features: Any) -> "_Encoded":
        if isinstance(features, _Encoded):
            return features
        named, layout, _ = read_sentences(features, self.template, self.reads_characters)
        known = {"state": self.state_attributes, "edge": self.edge_attributes or Vocabulary(())}
        return _Encoded({table: look_up(own, known[table]) for table, own in named.items()}, layout)

    def _read(self, features: Any, hidden: Any) -> tuple[Any, Ragged | None]:
        encoded = self._encode(features)
        return encoded.x, None if hidden is None else read_labels(hidden, encoded.layout)


class _Encoded:
    def __init__(self, sparse: dict[str, Sparse], layout: Layout) -> None:
        batches = {table: Ragged(x, layout) for table, x in sparse.items()}
        self.x, self.layout = Features(**batches) if "edge" in batches else batches["state"], layout
