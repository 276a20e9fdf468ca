import numpy as np
import pandas as pd
import pytest

from jpgm import Tokeniser
from jpgm.data.samples import Given, Sample


def sampled(sample, x):
    return sample.finish(sample.draw(np.random.default_rng(0), Given(x)))[0].x


def test_rows_of_names_show_each_category_in_each_column():
    rows = [["a", "b"]] * 500 + [["b", "b"], ["a", None]]
    shown = sampled(Sample(5, label_kinds="iuf"), rows)
    assert set(map(tuple, shown)) == {("a", "b"), ("b", "b"), ("a", None)}


@pytest.mark.parametrize("tokeniser", [None, Tokeniser()])
def test_records_may_have_missing_values_and_show_a_rare_boolean(tokeniser):
    rows = [{"size": row / 7, "town": "a", "sold": False} for row in range(500)]
    rows[200]["size"], rows[300]["town"], rows[400]["sold"] = None, "b", True
    shown = sampled(Sample(5, tokeniser=tokeniser), rows)
    assert len(shown) < 15
    assert all(rows[row] in shown for row in (200, 300, 400))


@pytest.mark.parametrize("dtype", [float, "Float64", object])
def test_measurements_beside_labels_do_not_fill_the_sample(dtype):
    size = pd.Series([None, *np.random.default_rng(1).normal(size=499)], dtype=dtype)
    frame = pd.DataFrame({"size": size, "code": pd.Series([1.0] * 497 + [3.0, 2.0, 1.0], dtype=dtype)})
    shown = sampled(Sample(5, label_kinds="iuf"), frame)
    assert len(shown) < 15
    assert set(shown.code) == {1, 2, 3}


def test_a_chunk_of_names_may_begin_with_a_missing_one():
    sample, rng = Sample(), np.random.default_rng(0)
    first, second = (sample.draw(rng, Given(x)) for x in ([["a", "b"]], [[None, "c"]]))
    assert sample.finish(sample.merge(first, second))[0].x.tolist() == [["a", "b"], [None, "c"]]
