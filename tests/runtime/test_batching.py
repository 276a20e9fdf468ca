import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jpgm.runtime.batching import map_chunks


def scale(factor, chunk):
    return {"scaled": factor * chunk, "sum": chunk.sum(axis=1)}


@pytest.mark.parametrize("count", [0, 1, 4, 5, 12, 13, 30])
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
@pytest.mark.parametrize("workers", [1, 2])
def test_every_row_is_answered_once(count, transform, workers):
    rows = np.arange(2 * count).reshape(count, 2)
    result = transform(lambda rows: map_chunks(scale, 3, rows, lanes=4, chunks_per_call=3, workers=workers))(
        rows
    )
    assert_array_equal(result["scaled"], 3 * rows)
    assert_array_equal(result["sum"], rows.sum(axis=1))
