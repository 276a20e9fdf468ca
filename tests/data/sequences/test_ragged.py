import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jpgm import JpgmError, Ragged


def test_sequences_come_back_as_they_went_in():
    for sequences in ([[1, 2], [], [3]], [["a", None], [], ["b"]], [[[0.1, 1e9 + 0.1]], []]):
        batch = Ragged.from_list(sequences)
        assert [part.tolist() for part in batch.to_list()] == sequences
        assert Ragged.from_lengths(batch.values, batch.lengths).layout == batch.layout
    assert [list(part) for part in Ragged.from_list(["AC", "G"])] == [["A", "C"], ["G"]]


def test_a_jax_array_stays_on_its_device():
    values = jax.device_put(np.arange(5, dtype=np.int32))
    batch = Ragged.from_lengths(values, [2, 3])
    assert batch.values is values
    assert [part.tolist() for part in batch] == [[0, 1], [2, 3, 4]]


def test_long_sums_do_not_drift():
    batch = Ragged.from_lengths(np.full(1_000_003, 0.1, np.float32), [3, 0, 1_000_000])
    for sums in (batch.layout.sums, jax.jit(batch.layout.sums)):
        assert_allclose(sums(batch.values), [0.3, 0, 100_000], rtol=3e-6)


def test_bad_batches_are_refused():
    for build, message in [
        (lambda: Ragged.from_list([1, 2]), "sequence 0: expected a sequence"),
        (lambda: Ragged.from_list([np.zeros((2, 3)), np.zeros((2, 4))]), "different shapes"),
        (lambda: Ragged.from_lengths(np.zeros(5), [2, 2]), "add up to 5"),
        (lambda: Ragged.from_lengths(np.zeros(5), [6, -1]), "none negative"),
    ]:
        with pytest.raises(JpgmError, match=message):
            build()
