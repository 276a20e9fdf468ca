import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jpgm.core.pytree import static
from jpgm.inference.sampling.diagnostics import summarise
from jpgm.inference.sampling.runner import Chains, Sampler, indicators


class Flip(Sampler):
    """Each chain is one bit, which flips with some chance."""

    chance: float
    most: int = static(default=64)

    def step(self, keys, state):
        return state ^ (jax.vmap(jax.random.uniform)(keys) < self.chance)

    def observe(self, state):
        return indicators(state, 2, axis=1), state.astype(jnp.float32)

    @property
    def group_size(self):
        return self.most


def start(key, count, *samplers):
    keys = jax.random.split(key, len(samplers))
    return Chains.start([(own, keys[row], np.zeros(count, np.int32)) for row, own in enumerate(samplers)])


def one_segment(chains, num_steps):
    chains, found = chains.advance(num_steps, lambda group, results: results)
    return chains, *map(np.concatenate, zip(*found, strict=True))


@pytest.mark.parametrize("device", ["cpu", "accelerator"])
def test_sums_are_those_of_the_steps_asked_for(device, key, request):
    if device == "accelerator":
        request.getfixturevalue(device)
    _, sums, trace = one_segment(start(key, 5, Flip(1.0)), 7)
    assert_array_equal(trace[:, :7], np.tile([1, 0, 1, 0, 1, 0, 1], (5, 1)))
    assert_array_equal(sums, np.tile([3, 4], (5, 1)))


def test_chains_differ_and_do_not_depend_on_their_groups(key):
    chains, _, together = one_segment(start(key, 7, Flip(0.5)), 40)
    assert_array_equal(one_segment(start(key, 7, Flip(0.5, most=1)), 40)[2], together)
    assert_array_equal(chains.positions(), together[:, 39])
    assert len(np.unique(np.concatenate([together, one_segment(chains, 40)[2]]), axis=0)) == 14


def test_each_case_of_a_batch_has_its_own_sampler_and_error(key):
    # A chain that flips with chance q has an autocorrelation time of (1 - q) / q.
    _, moments = start(key, 999, Flip(0.1), Flip(0.25)).skip(50).count(300)
    found = summarise(moments.astype(float), (2, 999, 300))
    assert (np.abs(found.mean - 0.5) < 4 * found.stderr).all()
    assert_allclose(found.ess[:, 0], 999 * 600 / np.array([9, 3]), rtol=0.2)
