import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jpgm

STATES = {"a": ["x", "y"], "b": ["u", "v", "w"]}
PARENTS = {"b": ["a"]}
TABLES = {"a": [0.4, 0.6], "b": [[0.1, 0.2, 0.7], [0.5, 0.5, 0]]}


def build(states=None, parents=None, tables=None):
    return jpgm.BayesNet.from_tables(
        STATES | (states or {}), PARENTS | (parents or {}), TABLES | (tables or {})
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"parents": {"a": ["b"]}}, "cycle, a -> b -> a"),
        ({"parents": {"a": ["a"]}}, "cycle, a -> a"),
        ({"parents": {"b": ["A"]}}, "parents of b: there is no variable 'A'; did you mean 'a'"),
        ({"parents": {"b": ["a", "a"]}}, "'a' is listed twice"),
        ({"parents": {"b": "a"}}, "parents of b: expected a list"),
        ({"states": {"c": ["z"]}}, "no table for c"),
        ({"states": {"a": ["x", None]}}, "states of a: names must be non-empty strings"),
        ({"states": {"a": {"x", "y"}}}, "states of a: expected a list"),
        ({"tables": {"c": [1]}}, "no variable 'c'"),
        (
            {"tables": {"b": np.full((3, 2), 0.5)}},
            r"b has the shape \(3, 2\), but its axes \(a, b\) need \(2, 3\)",
        ),
        ({"tables": {"b": [[1, 0, 0], [1, 0]]}}, "b: its rows have different lengths"),
        ({"tables": {"b": [[1, 0, 0], [0.5, 0.6, 0]]}}, "the row of b for a=y sums to 1.1"),
        ({"tables": {"a": [0.5, 0.51]}}, "the table of a sums to 1.01"),
        ({"tables": {"a": [0.4001, 0.6005]}}, "sums to 1.0006"),
        ({"tables": {"a": [0, 0]}}, "sums to 0"),
        ({"tables": {"a": [-0.1, 1.1]}}, "holds -0.1"),
        ({"tables": {"a": [np.nan, 1]}}, "holds nan"),
        ({"tables": {"a": ["0.5", "0.5"]}}, "expected numbers"),
    ],
)
def test_mistakes_are_refused_by_name(change, message):
    with pytest.raises(jpgm.JpgmError, match=message):
        build(**change)


@pytest.mark.parametrize("third", [0.33, 0.333, np.float32(0.333), 0.3333333])
def test_rounded_rows_are_renormalised(third):
    assert_allclose(build(tables={"b": np.full((2, 3), third)}).tables["b"], 1 / 3, rtol=1e-6)


def test_tiny_entries_and_zeros_are_kept():
    net = build(tables={"a": [1e-60, 1]})
    assert_allclose(net.tables["a"], [1e-60, 1], rtol=1e-5)
    assert net.tables["b"][1, 2] == 0
    assert_allclose(net.log_prob({"b": "w"}), np.log(0.7e-60), rtol=1e-6)


@pytest.mark.slow
def test_tables_can_be_differentiated():
    def log_prob(p):
        return build(tables={"a": jnp.stack([p, 1 - p])}).log_prob({"b": "u"})

    assert_allclose(jax.grad(log_prob)(0.4), (0.1 - 0.5) / (0.4 * 0.1 + 0.6 * 0.5), rtol=1e-5)


def test_frames_encode_by_name_and_decode_back():
    frame = pd.DataFrame({"b": ["w", None, "", "u"], "a": pd.Categorical(["y", "x", np.nan, "x"])})
    rows = build().encode(frame)
    assert rows.dtype == np.int32
    assert_array_equal(rows, [[1, 2], [0, -1], [-1, -1], [0, 0]])
    assert_array_equal(build().encode(build().decode(rows)), rows)
    assert_array_equal(build().encode(frame[["b"]])[:, 0], -1)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": ["x", "Y"]}, "row 1: a has no state 'Y'; did you mean 'y'"),
        ({"a": [0, 1]}, "row 0: name the state of a with a string.*dtype=str"),
        ({"B": ["u"]}, "no variable 'B'; did you mean 'b'"),
    ],
)
def test_bad_frames_are_refused(columns, message):
    with pytest.raises(jpgm.JpgmError, match=message):
        build().encode(pd.DataFrame(columns))


def test_a_labelled_table_is_read_by_its_labels():
    frame = pd.DataFrame(TABLES["b"], index=STATES["a"], columns=STATES["b"])
    for table in (frame, pd.DataFrame(TABLES["b"])):
        assert_array_equal(build(tables={"b": table}).log_entries, build().log_entries)
    for table in (frame[::-1], frame[["v", "u", "w"]]):
        assert_array_equal(build(tables={"b": table}).log_entries, build().log_entries)
    assert_allclose(build(tables={"a": pd.Series({"y": 0.7, "x": 0.3})}).tables["a"], [0.3, 0.7], rtol=1e-6)
    with pytest.raises(jpgm.JpgmError, match="tables: b: it has the label 'z'"):
        build(tables={"b": frame.rename(index={"x": "z"})})
