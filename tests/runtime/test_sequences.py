import numpy as np
import pytest

from jpgm.data.sequences.layout import Layout
from jpgm.runtime.sequences import Footprint, pack

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "lengths",
    [
        np.full(1000, 200),
        np.clip(RNG.lognormal(3.5, 1.2, 2000), 5, 2000).astype(int),
        np.append(RNG.integers(0, 4, 50_000), 100_000),
        RNG.integers(100, 300, 5000),
    ],
)
def test_every_step_is_placed_once_in_order_with_little_padding(lengths):
    layout = Layout(lengths)
    chunks = pack(layout, Footprint(16))
    step, restart, real = (
        np.concatenate([array.T.ravel() for array in part]) for part in zip(*chunks, strict=True)
    )
    assert np.array_equal(real, step < layout.total)
    assert np.array_equal(np.sort(step[real]), np.arange(layout.total))
    assert np.array_equal(np.sort(step[real & restart]), layout.starts[lengths > 0])
    assert (step[~restart] == np.roll(step, 1)[~restart] + 1).all()
    assert all(chunk.restart[0].all() for chunk in chunks)
    assert real.mean() > 0.7
