import jax
import numpy as np
import pytest

from jpgm.core.aligned import Borrowed
from jpgm.core.probabilities import as_leaf


@pytest.mark.parametrize("start", range(100, 116, 5))
def test_jax_reads_borrowed_cells_without_a_copy(start):
    cells = np.arange(2**18, dtype=np.float32)
    with jax.default_device(jax.devices("cpu")[0]):
        borrowed = jax.device_put(Borrowed.of(cells, slice(start, start + 2**17), 2**17, cells.dtype))
    assert np.shares_memory(np.asarray(borrowed.cells), cells)
    assert np.array_equal(jax.jit(lambda own: own.read(0, 2**17))(borrowed), cells[start : start + 2**17])


def test_cells_at_the_end_are_copied_and_padded():
    cells = np.arange(1000, dtype=np.int32)
    assert Borrowed.of(cells, slice(997, 1000), 5, cells.dtype).read(0, 5).tolist() == [997, 998, 999, 0, 0]


def test_a_parameter_never_shares_the_callers_memory():
    table = np.asarray(jax.device_put(np.ones(2**18, np.float32)))
    assert not np.shares_memory(np.asarray(as_leaf(table)), table)
