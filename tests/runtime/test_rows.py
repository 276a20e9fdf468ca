import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jpgm.runtime.rows import chunk_weighted, map_rows

COUNTS = [1, 4, 5, 12, 13, 30]


def scale(factor, batch):
    return {"scaled": factor * batch, "sum": batch.sum(axis=1)}


def weigh(factor, batch):
    rows, weights = batch
    return (weights[:, None] * rows).sum(axis=0), factor * rows[:, 0]


@pytest.mark.parametrize("count", [0, *COUNTS])
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
@pytest.mark.parametrize("workers", [1, 2])
def test_every_row_is_answered_once(count, transform, workers):
    rows = np.arange(2 * count).reshape(count, 2)
    result = transform(lambda rows: map_rows(scale, 3, rows, 4, batches_per_chunk=3, workers=workers))(rows)
    assert_array_equal(result["scaled"], 3 * rows)
    assert_array_equal(result["sum"], rows.sum(axis=1))


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_every_row_is_added_once_and_padding_never(count, transform):
    rows, weights = np.arange(2.0 * count).reshape(count, 2), 1.0 + np.arange(count)
    total, each = transform(lambda rows: chunk_weighted(rows, weights, 4, 3, None).sum_and_map(weigh, 3))(
        rows
    )
    assert_array_equal(total, weights @ rows)
    assert_array_equal(each, 3 * rows[:, 0])
