import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jpgm

ARCS = [("a", "b"), ("b", "c")]


@pytest.fixture
def frame():
    """The states "w", 7 and "mid" appear only in the last rows, and sort before others."""
    rng = np.random.default_rng(0)
    a = np.append(rng.choice(["x", "y"], 280), ["w"] * 20)
    b = np.append(np.where(rng.random(290) < np.where(a[:290] == "x", 0.8, 0.3), 10, 2), [7] * 10)
    c = np.append(rng.choice(["low", "top"], 295), ["mid"] * 5)
    return pd.DataFrame({"a": a, "b": b, "c": c})


def with_missing(frame):
    """The first chunk has no value at all of c."""
    missing = np.random.default_rng(1).random(frame.shape) < 0.15
    missing[:100, 2] = True
    return frame.mask(missing)


def in_chunks(frame):
    return jpgm.Chunks([frame[start : start + 100].infer_objects() for start in range(0, len(frame), 100)])


def test_estimate_counts_states_that_come_late(frame):
    net = jpgm.BayesNet.estimate(in_chunks(frame), ARCS, prior=jpgm.Dirichlet(0))
    assert dict(net.states) == {"a": ("w", "x", "y"), "b": (2, 7, 10), "c": ("low", "mid", "top")}
    assert_allclose(net.tables["b"], pd.crosstab(frame["a"], frame["b"], normalize="index"), atol=1e-6)
    ids = jpgm.Chunks(np.array_split(net.encode(frame), 4))
    assert_allclose(jpgm.BayesNet.estimate(ids, net, prior=jpgm.Dirichlet(0)).log_entries, net.log_entries)


@pytest.mark.parametrize("hidden", [False, True])
def test_em_on_a_stream_is_em_in_memory(frame, key, hidden):
    x, arcs = with_missing(frame), ARCS + [("h", "a"), ("h", "c")] * hidden
    options = {"states": {"h": ["p", "q"]} if hidden else None, "restarts": 2, "max_iterations": 8}
    streamed, whole = (jpgm.BayesNet.fit(key, own, arcs, **options) for own in (in_chunks(x), x))
    assert streamed.model.structure == whole.model.structure
    assert_allclose(streamed.history, whole.history, rtol=1e-6)
    assert_allclose(streamed.model.log_entries, whole.model.log_entries, atol=1e-4)


@pytest.mark.slow
def test_a_markov_network_on_a_stream_is_that_in_memory(frame):
    x = with_missing(frame)
    streamed, whole = (jpgm.MarkovNet.fit(own, ARCS, l2=0.1) for own in (in_chunks(x), x))
    assert streamed.converged
    assert streamed.model.structure == whole.model.structure
    assert_allclose(streamed.model.joint(["a", "b", "c"]), whole.model.joint(["a", "b", "c"]), atol=1e-3)


def test_an_error_names_its_chunk(frame):
    frame.loc[205, "a"] = None
    with pytest.raises(
        jpgm.JpgmError, match=r"row 5 has no state for a.*chunk 2|chunk 2.*row 5 has no state"
    ):
        jpgm.BayesNet.estimate(in_chunks(frame), ARCS)
