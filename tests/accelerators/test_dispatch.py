"""What the host does between an accelerator's programs: its calls, and its copies of the data."""

import math
import re

import jax
import numpy as np
import pytest

import jpgm
from jpgm.runtime.devices import at_once
from tests.accelerators.programs import calls_of
from tests.runtime import jobs

pytestmark = pytest.mark.slow


def rows(count, key):
    x = jobs.build(jobs.network).x[:count]
    jpgm.example("burglar").marginals(x, method=jpgm.LikelihoodWeighting(256), key=key)


def restarts(count, key):
    job = jobs.build(jobs.network)
    job.x[:, 2] = -1
    jpgm.BayesNet.fit(key, job.x, job.model, restarts=count, max_iterations=2)


def chains(count, key):
    jpgm.LDA.fit(key, np.random.default_rng(0).poisson(1, (20, 30)), 3, num_chains=count, num_sweeps=4)


@pytest.mark.parametrize("job", [rows, restarts, chains])
def test_the_host_does_not_loop_over(job, accelerator, key):
    few, many = (len(calls_of(lambda count=count: job(count, key))) for count in (2, 16))
    assert many < few + 14


@pytest.mark.parametrize("make", [jobs.hmm, jobs.network, jobs.mixture])
def test_a_fit_uploads_its_data_once(make, accelerator, capfd):
    def uploaded(iterations):
        with jax.transfer_guard_host_to_device("log_explicit"):
            # JAX's fast path, which this turns off, logs no shapes.
            calls_of(lambda: jpgm.fit_em(job.model, job.x, max_iterations=iterations, tolerance=0))
        shapes = re.findall(
            r"host-to-device transfer: aval=ShapedArray\(\w+\[(.*?)\]", capfd.readouterr().err
        )
        return sum(math.prod(map(int, re.findall(r"\d+", shape))) for shape in shapes)

    job = jobs.build(make)
    once, more = uploaded(1), uploaded(4)
    assert once > jobs.ROWS
    assert more < once + jobs.ROWS


def test_chunks_follow_an_accelerators_memory(request):
    assert at_once(1000) == 1000
    card = request.getfixturevalue("accelerator")
    assert at_once(1000) == 64_000
    card.size *= 4
    assert at_once(1000) == 256_000
