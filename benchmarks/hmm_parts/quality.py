"""What `HMM.fit` finds with its defaults, over several keys, beside hmmlearn's best on the same data."""

from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from hmmlearn.hmm import GaussianHMM

import jpgm
from benchmarks.timing import timed
from tests import datasets

COLUMNS = ("data", "states", "hmmlearn", "jpgm, worst key", "jpgm, best key", "s a fit")
_KEYS = 5


def measure(data: Path) -> Iterator[list[str]]:
    series = [
        ("S&P 500", datasets.sp500(data), jpgm.Gaussian, {2: -7131.654, 3: -6900.738, 4: -6852.485}),
        ("earthquakes", datasets.earthquakes(data), jpgm.Poisson, {2: -341.8787, 3: -328.5275, 4: -326.4106}),
        ("lambda phage", datasets.lambda_phage(data), jpgm.Categorical, {2: -66678.071}),
    ]
    keys = [jax.random.key(seed) for seed in range(_KEYS)]
    for name, x, family, references in series:
        for size, reference in references.items():
            fits, seconds = zip(
                *(timed(jpgm.HMM.fit, key, x, size, emission=family) for key in keys), strict=True
            )
            found = [fit.history[-1] for fit in fits]
            figures = (f"{value:.3f}" for value in (reference, min(found), max(found)))
            yield [name, str(size), *figures, f"{np.median(seconds):.1f}"]
    for size, kind in ((3, "full"), (5, "diagonal")):
        right, seconds = zip(
            *(timed(_count_right_speakers, data, key, size, kind) for key in keys), strict=True
        )
        peer = [_count_hmmlearns(data, seed, size, kind) for seed in range(_KEYS)]
        figures = map(str, (f"{min(peer)} to {max(peer)}", min(right), max(right)))
        yield [f"Japanese Vowels, {kind}: right of 370", str(size), *figures, f"{np.median(seconds) / 9:.1f}"]


def _count_right_speakers(data: Path, key: jax.Array, size: int, kind: str) -> int:
    by_speaker, test, speakers = datasets.japanese_vowels(data)
    scores = [jpgm.HMM.fit(key, train, size, kind=kind).model.log_prob(test) for train in by_speaker]
    return int(np.sum(np.argmax(scores, axis=0) == speakers))


def _count_hmmlearns(data: Path, seed: int, size: int, kind: str) -> int:
    by_speaker, test, speakers = datasets.japanese_vowels(data)
    peers = (
        GaussianHMM(size, kind[:4], n_iter=20, random_state=seed).fit(train.values, train.lengths)
        for train in by_speaker
    )
    scores = [list(map(peer.score, test)) for peer in peers]
    return int(np.sum(np.argmax(scores, axis=0) == speakers))
