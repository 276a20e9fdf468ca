"""A model and data of each family, in sizes that no number of devices divides."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import jpgm
from jpgm.data.samples import Sample, SequenceSample

ROWS = 1003


class Job(NamedTuple):
    """`x` and `labels` can be sliced. `options` go to fitting."""

    model: Any
    x: Any
    labels: Any = None
    options: dict = {}  # noqa: RUF012

    def part(self, rows):
        return self._replace(x=self.x[rows], labels=None if self.labels is None else self.labels[rows])


def _sequences(draw):
    return jpgm.Ragged.from_list([draw(7 + 13 * number % 90) for number in range(101)])


def hmm(rng):
    model = jpgm.HMM([0.6, 0.4], [[0.8, 0.2], [0.3, 0.7]], jpgm.Gaussian([-1.0, 1.0], [1.0, 2.0]))
    x = _sequences(lambda length: rng.normal(size=length) + 3 * (np.arange(length) // 9 % 2))
    return Job(model, x, options={"prior": jpgm.Prior(initial=1, transition=2, emission=30)})


def network(rng):
    x = np.where(rng.random((ROWS, 5)) < 0.3, -1, rng.random((ROWS, 5)) < 0.4).astype(np.int32)
    return Job(jpgm.example("burglar"), x, options={"prior": jpgm.Dirichlet(3)})


def field(rng):
    return Job(jpgm.example("burglar").to_markov_net(), network(rng).x, options={"l2": 2.0})


def _points(rng):
    return rng.normal(size=(ROWS, 2)) + 3 * (rng.random((ROWS, 1)) < 0.4)


def mixture(rng):
    return Job(jpgm.Mixture([0.5, 0.5], jpgm.Gaussian([[0.0, 1], [2, 2]], [np.eye(2)] * 2)), _points(rng))


def counts(rng):
    model = jpgm.Mixture([0.5, 0.5], jpgm.Multinomial([[0.5, 0.3, 0.2], [0.1, 0.3, 0.6]]))
    return Job(model, rng.poisson(rng.gamma(1, 2, (ROWS, 3))), options={"smoothing": 20.0})


def kmeans(rng):
    x = _points(rng)
    x[0, 0] = np.nan
    return Job(jpgm.KMeans([[0.0, 1], [2, 2]]), x)


def maxent(rng):
    x = _points(rng) * np.linspace(0.5, 5, ROWS)[:, None]
    labels = (x[:, 0] + 3 * rng.normal(size=ROWS) > 2).astype(int)
    return Job(jpgm.MaxEnt(np.zeros((2, 2)), np.zeros(2)), x, labels, {"l1": 3.0, "l2": 5.0})


def collinear(rng):
    common, difference, noise = rng.normal(size=(3, ROWS))
    x = np.c_[1e4 * common, 1e4 * common + difference]
    return Job(jpgm.MaxEnt(np.zeros((2, 2)), np.zeros(2)), x, (difference > 2 * noise) * 1, {"l2": 1.0})


def crf(rng):
    ids = _sequences(lambda length: rng.integers(0, 400, length))
    x = jpgm.Ragged(jpgm.Sparse(ids.values[:, None], width=400), ids.layout)
    labels = jpgm.Ragged((ids.values + (rng.random(len(ids.values)) < 0.1)) % 3, ids.layout)
    return Job(
        jpgm.CRF(state=np.zeros((400, 3)), transition=np.zeros((3, 3))),
        x,
        labels,
        {"l2": 1.0, "pairs": "seen"},
    )


def build(job: Callable) -> Job:
    return job(np.random.default_rng(0))


BY_EM = [hmm, network, mixture, counts, kmeans]
BY_GRADIENT = [hmm, field, mixture, counts, maxent, collinear, crf]


def by_em(job, x=None):
    return jpgm.fit_em(job.model, job.x if x is None else x, max_iterations=5, **job.options)


def by_gradient(job):
    return jpgm.fit_gradient(job.model, job.x, job.labels, max_iterations=4, **job.options)


def numbers_of(fit):
    """A Gaussian's mean is the sum of two leaves, so models are compared by what they say."""
    model = fit.model
    emission = getattr(model, "emission", None)
    if isinstance(emission, jpgm.Gaussian):
        model = model.replace(emission=(emission.mean, emission.covariance))
    leaves = jax.tree.leaves(getattr(model, "centres", model))
    return np.concatenate([np.ravel(leaf) for leaf in (fit.history / abs(fit.history[0]), *leaves)])


def assert_same_fit(found, expected):
    assert_allclose(numbers_of(found), numbers_of(expected), atol=1e-4)


def _late_frame(rng):
    """Sorted by label, and one town occurs only in the last row."""
    labels = np.sort(rng.choice(["a", "b", "c"], ROWS))
    frame = pd.DataFrame(
        {"size": rng.normal(size=ROWS) + 9 * (labels == "b"), "town": rng.choice(["x", "y"], ROWS)}
    )
    frame.loc[ROWS - 1, "town"] = "z"
    return frame, labels


def _named_sequences():
    states = _sequences(
        lambda length: np.array(["p", "q", "q", "r" if length == 47 else "p"])[np.arange(length) // 3 % 4]
    )
    return states, states.replace(
        values=np.where(np.arange(states.layout.total) % 7 == 0, "?", states.values)
    )


def naive_bayes(rng):
    return jpgm.NaiveBayes.estimate, *_late_frame(rng)


def partly_labelled(rng):
    frame, labels = _late_frame(rng)
    hidden = np.where(np.arange(ROWS) % 3 * (np.arange(ROWS) > 400), labels, None)
    return lambda x, labels: jpgm.NaiveBayes.fit(x, labels, max_iterations=3).model, frame, hidden


def texts(rng):
    return jpgm.NaiveBayes.estimate, [f"w{row // 50} w{row % 7}" for row in range(ROWS)], _late_frame(rng)[1]


def mixture_from_scratch(rng):
    return lambda x: jpgm.Mixture.select(jax.random.key(0), x, [2], restarts=1).model, _late_frame(rng)[0]


def kmeans_from_scratch(rng):
    return lambda x: jpgm.KMeans.fit(jax.random.key(0), x, 2, restarts=1, tolerance=0).model, _points(rng)


def density(rng):
    return jpgm.GaussianDensity.estimate, _points(rng)


def markov_chain(rng):
    return jpgm.MarkovChain.estimate, _named_sequences()[0]


def labelled_hmm(rng):
    return jpgm.HMM.estimate, *_named_sequences()[::-1]


def hmm_from_scratch(rng):
    return lambda x: jpgm.HMM.fit(jax.random.key(0), x, 2, restarts=1, max_iterations=8).model, hmm(rng).x


def _late_states():
    return pd.DataFrame({"a": list("xyxy" * 20 + "w"), "b": [1, 2, 2] * 27})


def bayes_net(rng):
    return lambda x: jpgm.BayesNet.estimate(x, [("a", "b")]), _late_states()


def latent_class(rng):
    arcs, options = (
        [("h", "a"), ("h", "b")],
        {"states": {"h": ["p", "q"]}, "restarts": 2, "max_iterations": 5},
    )
    return lambda x: jpgm.BayesNet.fit(jax.random.key(0), x, arcs, **options).model, _late_states()


def markov_net(rng):
    return lambda x: jpgm.MarkovNet.fit(x, [("a", "b")], l2=1.0, max_iterations=4).model, _late_states()


# Each gives a function that learns a model, and then its arguments, which can be sliced.
FROM_SCRATCH = [
    naive_bayes,
    partly_labelled,
    texts,
    mixture_from_scratch,
    kmeans_from_scratch,
    density,
    markov_chain,
    labelled_hmm,
    hmm_from_scratch,
    bayes_net,
    latent_class,
    markov_net,
]


def described(model):
    """Its names, and its numbers. A mean is the sum of two leaves."""
    leaves = [np.asarray(leaf, float) for leaf in jax.tree.leaves(model)]
    numbers = [leaf.sum(axis=1) if leaf.ndim == 3 and leaf.shape[1] == 2 else leaf for leaf in leaves]
    names = [repr(getattr(model, name, None)) for name in ("labels", "states", "features")]
    return names, np.exp(np.concatenate(numbers, axis=None) / 10).tolist()


def assert_same_model(found, expected):
    assert described(found)[0] == described(expected)[0]
    assert_allclose(described(found)[1], described(expected)[1], rtol=1e-4)


def never_load_whole(patch):
    """Make small data go the way of data that is larger than its sample."""
    for kind in (Sample, SequenceSample):
        patch(kind, "finish", lambda self, parts, finish=kind.finish: (finish(self, parts)[0], False))
