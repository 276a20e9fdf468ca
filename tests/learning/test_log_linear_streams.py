"""CRF, Tagger and MaxEnt learn from `Chunks` what they learn from the same data in memory."""

import numpy as np
import optax
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import jpgm
from jpgm import CRF, Chunks, MaxEnt
from tests.learning.log_linear_jobs import JOBS, LATE, assert_same, summary
from tests.oracles import newton

PARTS = (slice(20), slice(20, 20), slice(20, 21), slice(21, LATE), slice(LATE, None))
QUICK = ("timestamps", "sorted_sizes", "words", "maxent_by_scaling")
X, Y = JOBS["maxent_by_scaling"][1:]


def cut(rows):
    return Chunks([rows[part] for part in PARTS])


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in JOBS]
)
def test_a_stream_gives_the_fit_of_the_whole(name):
    job = JOBS[name]
    assert_same(summary(job.in_chunks(*PARTS).run(), job), summary(job.run(), job))


@pytest.mark.slow
def test_sizes_that_differ_only_between_chunks_reach_the_optimum():
    job = JOBS["sorted_sizes"]
    fit = job.in_chunks(*(slice(start, start + 10) for start in range(0, len(job.x), 10))).run()
    marginals, loss = newton.maxent(job.x, job.labels, 1)
    assert fit.converged
    assert_allclose(-fit.history[-1], loss, rtol=1e-6)
    assert_allclose(fit.model.marginals(job.x), marginals, atol=1e-3)


def test_weights_and_held_out_rows_may_be_streams_too():
    weight, start = np.arange(len(Y)) % 3 * (np.arange(len(Y)) != 20), MaxEnt(np.zeros((2, 3)), np.zeros(3))
    whole, streamed = (
        jpgm.fit_gradient(
            start, form(X), form(Y), sample_weight=form(weight), held_out=(form(X), form(Y)), l2=1
        )
        for form in (np.asarray, cut)
    )
    assert_allclose(streamed.held_out[:5], whole.held_out[:5], rtol=1e-5)
    assert_allclose(streamed.held_out.max(), streamed.model.log_prob(X, Y).sum(), rtol=1e-5)


def test_minibatches_of_a_stream_come_near_the_optimum(key):
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, 8 * 40))
    fit = MaxEnt.fit(cut(X), cut(Y), optimizer=optimizer, batch_size=15, key=key, max_iterations=40)
    assert_allclose(fit.history[-1], MaxEnt.fit(X, Y).history[-1], rtol=1e-2)


def test_columns_are_found_by_name_in_each_chunk():
    _, frame, labels = JOBS["timestamps"]
    labelled = Chunks([labels[:LATE], labels[LATE:]])
    found = MaxEnt.fit(Chunks([frame[:LATE], frame.iloc[LATE:, ::-1]]), labelled).model
    assert_allclose(found.marginals(frame), MaxEnt.fit(frame, labels).model.marginals(frame), atol=1e-3)
    with pytest.raises(jpgm.JpgmError, match=r"in chunk 0.*no column 'new'"):
        MaxEnt.fit(Chunks([frame[:LATE], frame[LATE:].assign(new=1)]), labelled)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MaxEnt.fit(cut(X), Y), "as Chunks, if x is"),
        (lambda: MaxEnt.fit(Chunks([X, scipy.sparse.csr_array(X)]), Chunks([Y, Y])), "some are not"),
        (lambda: MaxEnt.fit(Chunks([X, X[:, :1]]), Chunks([Y, Y])), r"in chunk 1.*shape \[rows, 2\]"),
        (lambda: MaxEnt.fit(Chunks([X, X]), Chunks([Y, Y.astype(str)])), "all text"),
        (lambda: MaxEnt.fit(Chunks([]), Chunks([])), "nothing to learn from"),
        (lambda: MaxEnt.fit(cut(X), cut(Y), optimizer=optax.lbfgs()), "its own line search"),
        (lambda: CRF.fit(Chunks([X, X]), Chunks([Y * 0 - 1, Y * 0 + 1])), "-1 could be a value"),
        (lambda: CRF.fit(Chunks([X, jpgm.Features(X, X)]), Chunks([Y, Y])), "some have none"),
        (
            lambda: jpgm.fit_iis(MaxEnt(np.zeros((2, 3))), Chunks([X, -X]), Chunks([Y, Y])),
            "chunk 1.*not negative",
        ),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(jpgm.JpgmError, match=message):
        call()
