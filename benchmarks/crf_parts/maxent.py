"""The time to come within 1e-5 of the best objective. Each side runs just the iterations that takes."""

import bisect
import functools
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import jpgm
from benchmarks.timing import race
from tests import datasets

COLUMNS = ("data", "objective", "jpgm ms", "compile s", "scikit-learn ms", "its solver", "ratio")


def measure(data: Path) -> Iterator[list[str]]:
    warnings.simplefilter("ignore", ConvergenceWarning)
    (words, labels), (pixels, digits) = datasets.sms(data), load_digits(return_X_y=True)
    counts = CountVectorizer(analyzer=list, dtype=float).fit_transform(words[:4000])
    # With two labels scikit-learn has one weight vector, which takes half the penalty.
    for name, x, y, l2 in (
        ("SMS", counts, labels[:4000] == "spam", 1),
        ("digits", pixels[:1200] / 16, digits[:1200], 0.5),
    ):
        fit = functools.partial(jpgm.MaxEnt.fit, x, y, l2=l2)
        [(best, _, compiling)] = race([fit], rounds=1)
        goal = -best.history[-1] * (1 + 1e-5)
        ours = functools.partial(fit, max_iterations=int(np.argmax(-best.history <= goal)))
        solvers = ("lbfgs", "newton-cg")
        (_, seconds, _), *peers = race([ours, *(_just_enough(solver, x, y, goal) for solver in solvers)])
        theirs, solver = min(zip((seconds for _, seconds, _ in peers), solvers, strict=True))
        figures = f"{-best.history[-1]:.3f} {seconds * 1e3:.0f} {compiling:.1f} {theirs * 1e3:.0f}"
        yield [name, *figures.split(), solver, f"{theirs / seconds:.1f}x"]


def _just_enough(solver: str, x: Any, y: np.ndarray, goal: float) -> Callable[[], Any]:
    def fit(iterations: int) -> LogisticRegression:
        return LogisticRegression(solver=solver, tol=1e-12, max_iter=iterations).fit(x, y)

    def objective(iterations: int) -> float:
        peer = fit(iterations)
        return log_loss(y, peer.predict_proba(x), normalize=False) + (peer.coef_**2).sum() / 2

    enough = next(2**power for power in range(11) if objective(2**power) <= goal)
    enough = bisect.bisect_left(range(enough), True, enough // 2, key=lambda count: objective(count) <= goal)
    np.testing.assert_allclose(objective(enough), goal, rtol=2e-5)
    return functools.partial(fit, enough)
