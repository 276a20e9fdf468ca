"""Training, running and scoring a tagger on CoNLL files."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jpgm.cli.common import Encodings, save_interrupted
from jpgm.core.errors import ForbiddenMoveError, JpgmError, listing
from jpgm.data.text.template import parse_template
from jpgm.io.corpora.conll import FIELDS, Corpus, read_corpus, read_uncut
from jpgm.io.examples import example, example_names
from jpgm.io.files import check_text_name, read_text, write_whole
from jpgm.io.models import load, save
from jpgm.learning.fit import FitInterrupted
from jpgm.models.crf.tagger import Tagger

_MOST_TEMPLATE_BYTES = 2**20
# In these CoNLL-U fields, _ is a value and not a missing one.
_MAY_BE_EMPTY = ("FEATS", "DEPS", "MISC")


def train(
    path: Path,
    template: str,
    output: Path,
    label: str | None,
    segments: bool,
    held_out: Path | None,
    encodings: Encodings,
    **options: Any,
) -> None:
    corpus, text = read_corpus(path, encodings[path]), _open_template(template, encodings[template])
    column = None if segments else _label_column(corpus, label)
    saved = FIELDS[column] if corpus.is_conllu and column is not None else column
    if held_out is not None:
        other = read_corpus(held_out, encodings[held_out])
        if not segments and other.is_conllu != corpus.is_conllu:
            raise JpgmError(f"--held-out: {held_out} and {path} must be in the same format.")
        options["held_out"] = _examples(other, text, None if segments else _label_column(other, None, saved))
    try:
        fit = Tagger.fit(*_examples(corpus, text, column), template=text, **options)
    except FitInterrupted as interrupted:
        save_interrupted(interrupted.fit.model.replace(label_column=saved, segments=segments), output)
    except ForbiddenMoveError as error:
        words = corpus.sentences[error.sequence]
        line = words[0 if segments else min(error.step, len(words) - 1)].line
        raise JpgmError(f"{path}, line {line}: the labels move {error.move}, which is forbidden.") from None
    save(fit.model.replace(label_column=saved, segments=segments), output)
    print(fit)


def tag(model: Path, path: Path, encoding: str | None, output: Path | None, label: str | None) -> None:
    if output is not None:
        check_text_name(output)
    tagger, template = _open_tagger(model)
    corpus = None if tagger.segments else read_corpus(path, encoding)
    if label is not None and not (corpus and corpus.is_conllu):
        raise JpgmError("--label: it names a CoNLL-U field to fill, and here the labels go in a new column.")
    if corpus is None:
        lines = _character_lines(tagger, read_uncut(path, encoding))
    else:
        column = _label_column(corpus, label, tagger.label_column) if corpus.is_conllu else None
        lines = corpus.with_labels(tagger.mode(_tokens(corpus, template, column)), column or 0)
    if output is None:
        sys.stdout.writelines(lines)
    else:
        with write_whole(output) as file:
            file.writelines(lines)


def evaluate(model: Path, path: Path, encoding: str | None, label: str | None) -> None:
    (tagger, template), corpus = _open_tagger(model), read_corpus(path, encoding)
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


def _open_template(name: str, encoding: str | None) -> str:
    examples = example_names(".template")
    if not Path(name).exists():
        if name.lower() in examples:
            return example(name.lower())
        raise JpgmError(
            f"--template: there is no file {name!r}. The ready-made ones are {listing(examples)}."
        )
    text = read_text(Path(name), _MOST_TEMPLATE_BYTES, encoding)
    parse_template(text, name)
    return text


def _open_tagger(path: Path) -> tuple[Tagger, str]:
    model = load(path)
    if not isinstance(model, Tagger) or model.template is None:
        raise JpgmError(f"{path}: it holds {model!r}, and this command takes a Tagger that has a template.")
    return model, model.template


def _label_column(corpus: Corpus, label: str | None, saved: int | str | None = None) -> int:
    if label is None and saved is not None:
        if isinstance(saved, str) != corpus.is_conllu:
            raise JpgmError(
                f"{corpus.path}: the tagger was trained on {'columns' if corpus.is_conllu else 'CoNLL-U'}, "
                "and this file is in the other format; say with --label where its labels are."
            )
        label = str(saved)
    if label is None:
        column = FIELDS.index("UPOS") if corpus.is_conllu else corpus.width - 1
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
        return _characters(corpus)
    missing = "_" if corpus.is_conllu and FIELDS[column] not in _MAY_BE_EMPTY else None
    labels = [
        [None if cells[column] == missing else cells[column] for _, cells in own] for own in corpus.sentences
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


def _characters(corpus: Corpus) -> tuple[list[str], list[list[str]]]:
    """Characters and their places in the words. A file of single characters must give those itself."""
    sentences = [[token.cells[0] for token in sentence] for sentence in corpus.sentences]
    texts = ["".join(words) for words in sentences]
    if corpus.is_conllu or any(len(word) > 1 for words in sentences for word in words):
        return texts, [list("".join(map(_places, words))) for words in sentences]
    labels = [[token.cells[-1].upper() for token in sentence] for sentence in corpus.sentences]
    if corpus.width == 1 or not {label for own in labels for label in own} <= set("BMES"):
        raise JpgmError(
            f"{corpus.path}: it has one character a line, so its last column must hold B, M, E and S."
        )
    return texts, labels


def _places(word: str) -> str:
    return "S" if len(word) == 1 else f"B{'M' * (len(word) - 2)}E"


def _character_lines(tagger: Tagger, sentences: list[list[str]]) -> Iterator[str]:
    labels = iter(tagger.mode([list(run) for runs in sentences for run in runs]))
    for runs in sentences:
        for run in runs:
            yield from map("{}\t{}\n".format, run, next(labels))
        yield "\n"
