"""CoNLL-2000 from feature lists, each library in a process of its own, so that compiling is included."""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pycrfsuite

import jpgm
from benchmarks.timing import timed, with_peak_megabytes
from jpgm.models.crf.evaluation import evaluate
from jpgm.models.crf.tagger_inputs import read_sentences
from tests import datasets

COLUMNS = (
    "library",
    "training s",
    "iterations",
    "objective",
    "peak MB",
    "tagging ms",
    "compile s",
    "chunk F1",
)


def measure(data: Path) -> Iterator[list[str]]:
    found = []
    for name in _TRAINERS:
        (line,), peak = with_peak_megabytes([sys.executable, "-m", __name__, name, str(data)])
        found.append(json.loads(line))
        seconds, iterations, objective, tagging, compiling, f1 = found[-1]
        training = [f"{seconds:.1f}", str(iterations), f"{objective:,.1f}", f"{peak:,.0f}"]
        yield [name, *training, f"{tagging * 1e3:.0f}", f"{compiling:.1f}", f"{f1:.2f}"]
    ours, theirs = np.array(found)
    np.testing.assert_allclose(ours[2], theirs[2], rtol=1e-3)
    yield ["ratio", f"{theirs[0] / ours[0]:.1f}x", "", "", "", f"{theirs[3] / ours[3]:.1f}x", "", ""]


def _feature_lists(data: Path, name: str) -> tuple[list[Any], list[Any]]:
    sentences, labels = datasets.chunking(data, name)
    named, layout, _ = read_sentences(sentences, datasets.chunking_template(data))
    names, rows = named["state"].names, named["state"].rows
    tokens = [names[start:end] for start, end in zip(rows.starts, rows.ends, strict=True)]
    return _fresh([tokens[start:end] for start, end in zip(layout.starts, layout.ends, strict=True)]), labels


def _fresh(features: list[Any]) -> list[Any]:
    return [json.loads(json.dumps(sentence)) for sentence in features]


def _jpgm(features: list[Any], labels: list[Any], folder: str) -> tuple[Any, int, float]:
    fit = jpgm.Tagger.fit(features, labels, l2=1.0)
    return fit.model.mode, len(fit.history) - 1, -fit.history[-1]


def _crfsuite(features: list[Any], labels: list[Any], folder: str) -> tuple[Any, int, float]:
    trainer = pycrfsuite.Trainer("lbfgs", {"c2": 1.0, "feature.possible_transitions": True}, verbose=False)
    for sentence in zip(features, labels, strict=True):
        trainer.append(*sentence)
    trainer.train(f"{folder}/model")
    tagger, last = pycrfsuite.Tagger(), trainer.logparser.last_iteration
    tagger.open(f"{folder}/model")
    return lambda sentences: list(map(tagger.tag, sentences)), last["num"], last["loss"]


_TRAINERS = {"jpgm": _jpgm, "CRFsuite": _crfsuite}


def _main(name: str, data: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (tag, iterations, objective), seconds = timed(
            _TRAINERS[name], *_feature_lists(data, "train.txt.gz"), folder
        )
        test, gold = _feature_lists(data, "test.txt")
        # Python keeps a string's hash, so every round gets strings that it has never seen.
        first, *later = (timed(lambda fresh: len(tag(fresh)), _fresh(test))[1] for _ in range(16))
        found, tagging = tag(test), float(np.median(later))
    f1 = 100 * evaluate(gold, found, ["O"]).chunks.f1
    print(json.dumps([seconds, iterations, objective, tagging, max(first - tagging, 0), f1]))


if __name__ == "__main__":
    _main(sys.argv[1], Path(sys.argv[2]))
