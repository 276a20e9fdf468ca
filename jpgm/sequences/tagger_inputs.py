"""Sentences of strings, checked and turned into attributes."""

import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jpgm.core.errors import JpgmError
from jpgm.core.layout import Layout
from jpgm.core.ragged import Ragged
from jpgm.features.attributes import Named, read_attributes
from jpgm.features.template import expand, parse_template, read_columns

_WORDS = ("token", "sentence")


def read_sentences(features: Any, template: str | None) -> tuple[dict[str, Named], Layout]:
    """The attributes for each of the CRF's tables."""
    tokens, layout = _end_to_end("features", features, allow_text=template is not None)
    if template is None:
        return {"state": read_attributes(tokens, functools.partial(layout.describe, words=_WORDS))}, layout
    if not isinstance(template, str):
        raise JpgmError(f"template: expected its text, got a {type(template).__name__}.")
    parsed = parse_template(template)
    columns = read_columns(parsed, tokens, layout)
    named = {"state": expand(parsed.state, columns, layout, skip_first=False)}
    if parsed.edge:
        named["edge"] = expand(parsed.edge, columns, layout, skip_first=True)
    return named, layout


def read_labels(labels: Any, layout: Layout) -> Ragged:
    """None is a label that is not known."""
    flat, own = _end_to_end("labels", labels, allow_text=True)
    if len(own.lengths) != len(layout.lengths):
        raise JpgmError(
            f"labels: they cover {len(own.lengths)} sentences, and the features {len(layout.lengths)}."
        )
    if own != layout:
        at = int((own.lengths != layout.lengths).argmax())
        raise JpgmError(
            f"labels: sentence {at} has {layout.lengths[at]} tokens and {own.lengths[at]} labels."
        )
    for index, label in enumerate(flat):
        if label is not None and not (isinstance(label, str) and label):
            raise JpgmError(
                f"labels: {layout.describe(index, _WORDS)} has {label!r}; expected a name, or None."
            )
    return Ragged(np.array(flat, object), layout)


def _end_to_end(where: str, sentences: Any, allow_text: bool) -> tuple[list[Any], Layout]:
    if isinstance(sentences, str | Mapping) or not isinstance(sentences, Iterable):
        raise JpgmError(f"{where}: expected a list of sentences, got a {type(sentences).__name__}.")
    listed = []
    for index, sentence in enumerate(sentences):
        if not isinstance(sentence, list) and (
            isinstance(sentence, Mapping)
            or not isinstance(sentence, Iterable)
            or (isinstance(sentence, str) and not allow_text)
        ):
            raise JpgmError(
                f"{where}: sentence {index} is {sentence!r}, not a list; pass a list of sentences."
            )
        listed.append(sentence if isinstance(sentence, list) else list(sentence))
    return list(itertools.chain.from_iterable(listed)), Layout(list(map(len, listed)))
