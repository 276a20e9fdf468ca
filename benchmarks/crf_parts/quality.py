"""The tagger on published set-ups, beside the figures of CRF++ and CRFsuite."""

from collections.abc import Iterator
from pathlib import Path

import jpgm
from benchmarks.timing import timed
from tests import datasets

COLUMNS = ("data", "settings", "objective", "reference", "F1", "reference", "training s")


def measure(data: Path) -> Iterator[list[str]]:
    chunks = [datasets.chunking(data, name) for name in ("train.txt.gz", "test.txt")]
    words = [datasets.segmentation(data, name) for name in ("dev", "test")]
    runs = [
        (
            "CoNLL-2000",
            chunks,
            datasets.chunking_template(data),
            {"l2": 0.5, "min_count": 3, "pairs": "all"},
            "9,042.07",
            "93.74",
        ),
        ("CoNLL-2000, jpgm's template", chunks, jpgm.example("chunking"), {"l2": 1}, "", ""),
        ("GSDSimp", words, None, {"l2": 1, "pairs": "all"}, "1,907.21", "83.75"),
        ("GSDSimp", words, None, {"l2": 0.01, "pairs": "all"}, "78.37", "84.59"),
        ("GSDSimp", words, None, {"l1": 0.1, "l2": 0.01}, "836.72", "83.65"),
    ]
    for name, (train, test), template, options, objective, f1 in runs:
        fit, seconds = timed(jpgm.Tagger.fit, *train, template=template, **options)
        settings = ", ".join(f"{option}={value}" for option, value in options.items())
        found = f"{100 * fit.model.evaluate(*test).chunks.f1:.2f}"
        yield [name, settings, f"{-fit.history[-1]:,.2f}", objective, found, f1, f"{seconds:.0f}"]
