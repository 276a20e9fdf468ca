"""Seconds of training until the held-out perplexity first falls to a level. Scoring is not timed.

Each sampler averages its topics over each stretch of sweeps, at every tenth sweep.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sklearn.decomposition import LatentDirichletAllocation

from benchmarks.lda_parts.contestants import ALPHA, ETA, Ours, Tomotopy, associated_press, perplexity
from benchmarks.timing import timed

_LEVELS = (3100, 2900, 2800, 2700)
COLUMNS = ("library", *(f"s to {level:,}" for level in _LEVELS), "best reached", "s in all")
_STRETCHES = (10, 10, 20, 20, 30, 50, 50, 100, 100, 200, 400)

Curve = Iterator[tuple[float, np.ndarray]]


def measure(data: Path) -> Iterator[list[str]]:
    counts = associated_press(data)
    # So that compiling is timed once, in the first row, whatever ran before.
    jax.clear_caches()
    curves: dict[str, Callable[[Any], Curve]] = {
        "jpgm, one chain, with compiling": _ours,
        "jpgm, one chain, compiled": _ours,
        "tomotopy, two workers": _tomotopy,
        "scikit-learn, batch": lambda x: _scikit_learn(x, "batch"),
        "scikit-learn, online": lambda x: _scikit_learn(x, "online"),
    }
    for name, curve in curves.items():
        points = [(seconds, perplexity(weights, counts[2000:])) for seconds, weights in curve(counts[:2000])]
        firsts = [next((f"{s:.1f}" for s, score in points if score <= level), "-") for level in _LEVELS]
        yield [name, *firsts, f"{min(score for _, score in points):,.0f}", f"{points[-1][0]:.0f}"]


def _ours(counts: Any) -> Curve:
    sampler, total = timed(Ours, counts, 20)
    for sweeps in _STRETCHES:
        total += timed(sampler.sweep, sweeps)[1]
        yield total, sampler.fit.model.topics


def _tomotopy(counts: Any) -> Curve:
    sampler, total = timed(Tomotopy, counts, 20, "COPY_MERGE")

    def topics_after_ten() -> np.ndarray:
        sampler.sweep(10)
        weights = sampler.weights()
        return weights / weights.sum(axis=1, keepdims=True)

    for sweeps in _STRETCHES:
        draws = [timed(topics_after_ten) for _ in range(sweeps // 10)]
        total += sum(seconds for _, seconds in draws)
        yield total, sum(topics for topics, _ in draws)


def _scikit_learn(counts: Any, method: str) -> Curve:
    for passes in (5, 10, 20, 40):
        model = LatentDirichletAllocation(
            20,
            doc_topic_prior=ALPHA,
            topic_word_prior=ETA,
            learning_method=method,
            max_iter=passes,
            n_jobs=2,
            random_state=0,
        )
        yield timed(model.fit, counts)[1], model.components_
