import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jpgm.runtime.parallel import in_parallel


def test_calls_overlap_and_results_keep_their_order():
    both_running = threading.Barrier(2, timeout=30)
    assert list(in_parallel(lambda n: (both_running.wait(), n)[1], range(10), 2)) == list(range(10))


def test_the_callers_jax_settings_hold():
    with jax.enable_x64():
        assert set(in_parallel(lambda n: jnp.zeros(n).dtype, range(4), 2)) == {np.dtype(np.float64)}


def test_a_failure_drops_the_calls_that_still_wait():
    begun = []

    def fail_first(n):
        begun.append(n)
        time.sleep(0.5 if n else 0.05)
        return 1 / n

    with pytest.raises(ZeroDivisionError):
        list(in_parallel(fail_first, range(10), 2))
    assert len(begun) < 5
