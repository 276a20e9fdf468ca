"""Training, running and scoring a tagger on CoNLL files."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jpgm.core.errors import JpgmError, listing
from jpgm.features.template import parse_template
from jpgm.io.conll import FIELDS, Corpus, read_corpus
from jpgm.io.examples import example, example_names
from jpgm.io.files import read_text, write_whole
from jpgm.io.models import load, save
from jpgm.learning.fit import FitInterrupted
from jpgm.sequences.tagger import Tagger

_MOST_TEMPLATE_BYTES = 2**20
# In these CoNLL-U fields, _ is a value and not a gap.
_MAY_BE_EMPTY = ("FEATS", "DEPS", "MISC")


def train(
    path: Path,
    template: str,
    output: Path,
    label: str | None,
    segments: bool,
    held_out: Path | None,
    **options: Any,
) -> None:
    corpus, text = read_corpus(path), _open_template(template)
    column = None if segments else _label_column(corpus, label)
    if held_out is not None:
        options["held_out"] = _examples(read_corpus(held_out), text, column)
    try:
        fit = Tagger.fit(*_examples(corpus, text, column), template=text, **options)
    except FitInterrupted as interrupted:
        # Beside the output, which may hold a finished model.
        spare = output.with_suffix(".interrupted.safetensors")
        save(interrupted.fit.model.replace(label_column=column, segments=segments), spare)
        raise JpgmError(f"interrupted; the best model so far is in {spare}.") from None
    save(fit.model.replace(label_column=column, segments=segments), output)
    print(fit)


def tag(model: Path, path: Path, output: Path | None, label: str | None) -> None:
    (tagger, template), corpus = _open_tagger(model), read_corpus(path)
    if tagger.segments:
        texts = ["".join(words) for words in _words(corpus)]
        lines = _character_lines(texts, tagger.mode(texts))
    else:
        column = _label_column(corpus, label, tagger.label_column) if corpus.is_conllu else None
        lines = corpus.with_labels(tagger.mode(_tokens(corpus, template, column)), column or 0)
    if output is None:
        sys.stdout.writelines(lines)
    else:
        with write_whole(output) as file:
            file.writelines(lines)


def evaluate(model: Path, path: Path, label: str | None) -> None:
    (tagger, template), corpus = _open_tagger(model), read_corpus(path)
    column = None if tagger.segments else _label_column(corpus, label, tagger.label_column)
    tokens, labels = _examples(corpus, template, column)
    for sentence, own in zip(corpus.sentences, labels, strict=True):
        if None in own:
            raise JpgmError(
                f"{path}, line {sentence[own.index(None)].line}: it has no label to score against."
            )
    if not set(tagger.labels) & {name for own in labels for name in own}:
        raise JpgmError(
            f"{path}: column {column} has none of the labels {listing(tagger.labels)}; see --label."
        )
    print(tagger.evaluate(tokens, labels))


def _open_template(name: str) -> str:
    examples = example_names(".template")
    if not Path(name).exists():
        if name.lower() in examples:
            return example(name.lower())
        raise JpgmError(
            f"--template: there is no file {name!r}. The ready-made ones are {listing(examples)}."
        )
    text = read_text(Path(name), _MOST_TEMPLATE_BYTES)
    parse_template(text, name)
    return text


def _open_tagger(path: Path) -> tuple[Tagger, str]:
    model = load(path)
    if not isinstance(model, Tagger) or model.template is None:
        raise JpgmError(f"{path}: it holds {model!r}, and this command takes a Tagger that has a template.")
    return model, model.template


def _label_column(corpus: Corpus, label: str | None, saved: int | None = None) -> int:
    if label is None:
        column = (
            saved if saved is not None else FIELDS.index("UPOS") if corpus.is_conllu else corpus.width - 1
        )
    elif label.isdecimal() and len(label) < 9:
        column = int(label)
    elif corpus.is_conllu and label.upper() in FIELDS:
        column = FIELDS.index(label.upper())
    else:
        raise JpgmError(f"--label: expected a column number from 0, or for CoNLL-U one of {listing(FIELDS)}.")
    if column >= corpus.width or corpus.width == 1:
        raise JpgmError(
            f"{corpus.path}: it has {corpus.width} columns, counted from 0, so none is left for the labels "
            f"in column {column or 1}."
        )
    return column


def _examples(corpus: Corpus, template: str, column: int | None) -> tuple[list[Any], list[list[Any]]]:
    """Tokens and their labels; or without a label column, characters and their places in the words."""
    if column is None:
        if parse_template(template).columns != {0}:
            raise JpgmError("--template: for segmentation it can read only column 0, the character.")
        sentences = _words(corpus)
        return ["".join(words) for words in sentences], [
            list("".join(map(_places, words))) for words in sentences
        ]
    gap = "_" if corpus.is_conllu and FIELDS[column] not in _MAY_BE_EMPTY else None
    labels = [
        [None if cells[column] == gap else cells[column] for _, cells in own] for own in corpus.sentences
    ]
    return _tokens(corpus, template, column), labels


def _tokens(corpus: Corpus, template: str, label_column: int | None) -> list[list[list[str]]]:
    used = parse_template(template).columns
    if label_column in used:
        raise JpgmError(
            f"{corpus.path}: the template reads column {label_column}, which holds the labels; "
            "it would learn to copy them."
        )
    if max(used) >= corpus.width:
        raise JpgmError(
            f"{corpus.path}: the template reads column {max(used)}; the last is {corpus.width - 1}."
        )
    return [[token.cells for token in sentence] for sentence in corpus.sentences]


def _words(corpus: Corpus) -> list[list[str]]:
    return [[token.cells[0] for token in sentence] for sentence in corpus.sentences]


def _places(word: str) -> str:
    return "S" if len(word) == 1 else f"B{'M' * (len(word) - 2)}E"


def _character_lines(texts: list[str], labels: list[list[str]]) -> Iterator[str]:
    for text, own in zip(texts, labels, strict=True):
        yield from (f"{character}\t{label}\n" for character, label in zip(text, own, strict=True))
        yield "\n"
