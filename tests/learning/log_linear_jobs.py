"""Log-linear fits whose data shows some labels and features only near its end."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

import jpgm

COUNT, LATE = 90, 60


class Job(NamedTuple):
    """`fit(x, labels)`, for data that can be sliced."""

    fit: Callable
    x: Any
    labels: Any

    def part(self, rows):
        return self._replace(x=getattr(self.x, "iloc", self.x)[rows], labels=self.labels[rows])

    def in_chunks(self, *parts):
        jobs = list(map(self.part, parts))
        return self._replace(
            x=jpgm.Chunks([job.x for job in jobs]), labels=jpgm.Chunks([job.labels for job in jobs])
        )

    def run(self):
        return self.fit(self.x, self.labels)


def summary(fit, job):
    """What a fit says about all the data of a job, in a form that JSON can hold."""
    model = fit.model
    (marginals,) = jax.tree.leaves(model.marginals(job.x))
    names = [model.labels, getattr(model, "attributes", None)]
    return {
        "names": repr(names),
        "converged": fit.converged,
        "objective": fit.history[-1],
        "marginals": marginals.tolist(),
    }


def _ids(rng, late, common, rare):
    """Ids from `common` on occur only in late rows."""
    return np.where(late, rng.integers(0, common + rare, len(late)), rng.integers(0, common, len(late)))


def _rows(rng):
    late = np.arange(COUNT) >= LATE
    return late, _ids(rng, late, 2, 1)


def _steps(rng):
    lengths = rng.integers(1, 5, COUNT)
    late = np.repeat(np.arange(COUNT) >= LATE, lengths)
    words = _ids(rng, late, 6, 6)
    tags = np.where(rng.random(len(words)) < 0.7, words // 3 % 2 + words // 9, _ids(rng, late, 2, 1))
    return words, tags, partial(jpgm.Ragged.from_lengths, lengths=lengths)


def timestamps(rng):
    _, labels = _rows(rng)
    x = pd.DataFrame({"time": 1.7e9 + 100 * np.arange(COUNT), "size": labels + rng.normal(size=COUNT)})
    return Job(partial(jpgm.MaxEnt.fit, l1=0.5), x, np.array(["c", "b", "a"])[labels])


def sorted_sizes(rng):
    """No part of the data spans many orders of magnitude, but the whole does."""
    size = 10 ** np.linspace(0, 6, COUNT) * np.where(np.arange(COUNT) < LATE, 1, 1e3)
    return Job(
        jpgm.MaxEnt.fit, np.c_[size, rng.normal(size=COUNT)], (size / 3 + rng.logistic(size=COUNT) > 3) * 1
    )


def words(rng):
    late, labels = _rows(rng)
    bags = [
        [f"w{word}", f"hint{label % 2}"] for word, label in zip(_ids(rng, late, 5, 5), labels, strict=True)
    ]
    return Job(partial(jpgm.MaxEnt.fit, pairs="seen"), bags, labels)


def crf(rng):
    ids, tags, batch = _steps(rng)
    tags = np.where(np.arange(len(tags)) == 3, -1, tags)
    return Job(jpgm.CRF.fit, batch(jpgm.Sparse(ids[:, None])), batch(tags))


def tagger(rng):
    """One word reaches `min_count` only over both ends of the data."""
    ids, tags, batch = _steps(rng)
    tokens = np.array([f"w{word}" for word in ids], object)
    tokens[[0, 1, -1]] = "once", "twice", "twice"
    sentences, labels = (
        [own.tolist() for own in batch(steps)] for steps in (tokens, np.array(list("YZX"))[tags])
    )
    return Job(partial(jpgm.Tagger.fit, template="U:%x[0,0]\nB", min_count=2), sentences, labels)


def maxent_by_scaling(rng):
    _, labels = _rows(rng)
    x = rng.integers(0, 2, (COUNT, 2)) + np.eye(3, 2)[labels] + (np.arange(COUNT) >= LATE)[:, None]
    start = jpgm.MaxEnt(np.zeros((2, 3)), np.zeros(3))
    return Job(partial(jpgm.fit_iis, start, l2=1, max_iterations=8), x, labels)


def crf_by_scaling(rng):
    ids, tags, batch = _steps(rng)
    start = jpgm.CRF(state=np.zeros((12, 3)), transition=np.zeros((3, 3)))
    return Job(partial(jpgm.fit_iis, start, l2=1, max_iterations=3), batch(np.eye(12)[ids]), batch(tags))


JOBS = {
    make.__name__: make(np.random.default_rng(0))
    for make in (timestamps, sorted_sizes, words, crf, tagger, maxent_by_scaling, crf_by_scaling)
}


def assert_same(found, expected):
    assert (found["names"], found["converged"]) == (expected["names"], expected["converged"])
    np.testing.assert_allclose(found["objective"], expected["objective"], rtol=1e-5)
    np.testing.assert_allclose(found["marginals"], expected["marginals"], atol=1e-3)


def fit_share(number):
    """For one of two processes, of which the second holds the late rows."""
    shares = (job.part(slice(LATE, None) if number else slice(LATE)) for job in JOBS.values())
    return [summary(share.run(), job) for share, job in zip(shares, JOBS.values(), strict=True)]
