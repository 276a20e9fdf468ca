import collections
import pathlib

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jpgm
from jpgm.data.samples import Given
from jpgm.runtime.messages import packed, unpacked


def test_a_table_arrives_with_its_values_and_dtypes():
    frame = pd.DataFrame(
        {
            "size": [1.5, np.nan, 3],
            "town": ["a", None, "b"],
            "count": pd.array([1, None, 3], "Int64"),
            "flag": [True, None, False],
            "grade": pd.Categorical([2, 1, None], [3, 2, 1]),
            "band": pd.Categorical(pd.cut([1, 5, 9], [0, 4, 10]), ordered=False),
        }
    )
    found = unpacked(packed(Given(frame[::-1], collections.Counter("aab"), np.float32(2))))
    pd.testing.assert_frame_equal(found.x, frame[::-1].reset_index(drop=True))
    assert (found.hidden, found.sample_weight) == ({"a": 2, "b": 1}, 2)


def test_sparse_rows_arrive():
    assert unpacked(packed(sparse.csr_matrix(np.eye(2, 3)))).toarray().tolist() == np.eye(2, 3).tolist()


@pytest.mark.parametrize("value", [print, pathlib.Path("a"), np.load, pd.read_csv, jpgm.save, jpgm.Chunks])
def test_nothing_but_data_is_unpacked(value):
    with pytest.raises(jpgm.JpgmError, match="cannot be sent"):
        unpacked(packed(value))
