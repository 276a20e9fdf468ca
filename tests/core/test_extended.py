import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from jpgm.core import extended

LOGS = np.array([0, -1e-3, -87.5, -138.2, -5000.25, 300.5, -np.inf], np.float32)


def test_sums_and_maxima_match_float64_logs():
    a, b = np.meshgrid(LOGS, LOGS)
    for operation, expected in ((jnp.add, np.logaddexp), (jnp.maximum, np.maximum)):
        found = extended.to_log(extended.combine([extended.from_log(a), extended.from_log(b)], operation))
        assert_allclose(found, expected(a.astype(float), b.astype(float)), rtol=3e-7, atol=3e-7)


def test_ratios_of_tiny_numbers_keep_full_precision():
    tiny = extended.from_log(jnp.float32(-5000.25))
    part = extended.multiply(tiny, extended.from_log(jnp.log(0.3)))
    assert_allclose(extended.ratio(part, extended.combine([part, tiny], jnp.add)), 0.3 / 1.3, rtol=5e-7)


def test_the_gradient_of_a_sum_is_each_terms_share():
    def log_sum(logs):
        return extended.to_log(extended.combine([extended.from_log(log) for log in logs], jnp.add))

    assert_allclose(
        jax.grad(log_sum)(jnp.array([-1000, -1001, -np.inf])), [0.7310586, 0.2689414, 0], rtol=1e-6
    )
