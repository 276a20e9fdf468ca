"""Every compiled function, lowered for CUDA and TPU as it is called with an accelerator's plans."""

import functools
import importlib
import pkgutil
import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jpgm
from jpgm.core.tracing import is_traced
from jpgm.runtime.devices import at_once
from jpgm.runtime.sequences import most_lanes
from tests.builders import two_labels
from tests.runtime import jobs

pytestmark = pytest.mark.slow

COMPILED = type(jax.jit(abs))
# This form of one long sequence is for a CPU alone.
CPU_ONLY = {"jpgm.inference.chain.blocks._on_scores"}


def faults_of(compiled, *arguments, **options):
    text = jax.export.export(compiled, platforms=["cuda", "tpu"])(*arguments, **options).mlir_module()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*xf32>.*", text)
    checks = {
        "a host callback": re.search(r"custom_call @\S*callback|stablehlo\.(send|recv|infeed|outfeed)", text),
        "a product in reduced precision": any("[HIGHEST, HIGHEST]" not in line for line in products),
        "float64": re.search(r"[<x]f64>", text),
    }
    return [fault for fault, found in checks.items() if found]


def test_the_checks_can_fail():
    x = np.ones((2, 2), np.float32)
    assert faults_of(jax.jit(jnp.matmul), x, x) == ["a product in reduced precision"]
    with jax.enable_x64():
        assert faults_of(jax.jit(jnp.sin), x.astype(float)) == ["float64"]
    with pytest.raises((NotImplementedError, ValueError), match=r"callback|Callback"):
        faults_of(jax.jit(lambda x: jax.pure_callback(np.sin, x, x)), x)


class Watch:
    """Stands in for every compiled function in the package, and lowers each new call of it."""

    def __init__(self, monkeypatch):
        self.names, self.called, self.faults, self._lowered = set(), set(), {}, set()
        for found in pkgutil.walk_packages(jpgm.__path__, "jpgm."):
            if not found.name.endswith("__main__"):
                module = importlib.import_module(found.name)
                for owner in (module, *(own for own in vars(module).values() if isinstance(own, type))):
                    for name, value in list(vars(owner).items()):
                        if isinstance(value, COMPILED) and getattr(value, "__module__", "")[:4] != "jax.":
                            monkeypatch.setattr(owner, name, self._watched(value))

    def _watched(self, compiled):
        name = f"{compiled.__module__}.{compiled.__name__}"
        self.names.add(name)

        @functools.wraps(compiled)
        def call(*arguments, **options):
            self.called.add(name)
            leaves, structure = jax.tree.flatten((arguments, options))
            kind = (
                name,
                structure,
                *(getattr(leaf, "shape", None if isinstance(leaf, float) else leaf) for leaf in leaves),
            )
            if not is_traced(leaves) and kind not in self._lowered:
                self._lowered.add(kind)
                self.faults |= {(name, fault): True for fault in faults_of(compiled, *arguments, **options)}
            return compiled(*arguments, **options)

        return call


def use_networks(key):
    job = jobs.build(jobs.network).part(slice(40))
    net, calls = job.model, {"john_calls": "yes"}
    for method in (None, jpgm.BeliefPropagation()):
        net.marginals(job.x, method=method)
    net.mode(job.x), net.sample(key, 5), net.sample_posterior(key, job.x), jobs.by_em(job)
    for sampler in (jpgm.ForwardSampling(100), jpgm.LikelihoodWeighting(100), jpgm.Gibbs(128)):
        net.marginals(calls, method=sampler, key=key)
    jobs.by_gradient(jobs.build(jobs.field).part(slice(40)))
    tied = jpgm.MarkovNet.from_factors({"a": ["0", "1"], "b": ["0", "1"]}, [(("a", "b"), np.eye(2))])
    tied.marginals(method=jpgm.Gibbs(8, num_chains=2, blocks="single"), key=key)
    for size in (3, 33):
        grid = jpgm.MarkovNet.ising_grid(0.3, np.full((size, size), 0.1))
        grid.marginals(method=jpgm.Gibbs(8, num_chains=2, num_warmup=1), key=key)
    grid.marginals(method=jpgm.BeliefPropagation()), grid.mode(method=jpgm.IteratedConditionalModes())


def use_sequences(key):
    job = jobs.build(jobs.hmm).part(slice(3))
    hmm, long = job.model, np.zeros(300)
    for x in (job.x, long):
        hmm.log_prob(x), hmm.marginals(x), hmm.mode(x)
    hmm.sample(key, 5), hmm.sample_posterior(key, job.x), hmm.n_best(job.x, 2), hmm.predict_observations(long)
    hmm.advance(hmm.start_stream(), 0.5), jobs.by_gradient(job)
    jpgm.HMM.fit(key, job.x, 2, restarts=2, max_iterations=1)
    jpgm.fit_em(jpgm.example("soft-drinks"), ["cola", "lemonade"], max_iterations=1)
    crf = jobs.build(jobs.crf).part(slice(3))
    jobs.by_gradient(crf).model.mode(crf.x)
    crf.model.feature_counts(crf.x), jpgm.to_network(hmm, long[:2])
    jpgm.fit_iis(two_labels(), "abc", [1, 2, 2], max_iterations=1)
    maxent = jobs.build(jobs.maxent)
    jpgm.fit_gradient(*maxent[:3], optimizer=optax.adam(0.1), max_iterations=1).model.marginals(maxent.x)


def use_rows(key):
    job, counts = jobs.build(jobs.mixture), sparse.csr_array(jobs.build(jobs.counts).x)
    gaps, labels = np.where(job.x > 4, np.nan, job.x), np.arange(jobs.ROWS) % 2
    job.model.marginals(job.x), job.model.impute(gaps), job.model.em_step(job.x), jobs.by_gradient(job)
    job.model.sample(key, 3), job.model.sample_posterior(key, job.x), job.model.conditional({0: 1.0})
    jpgm.Mixture.fit(key, gaps, 2, restarts=2, max_iterations=1), jpgm.to_network(job.model, job.x[0])
    jpgm.fit_gradient(job.model, job.x.round(), max_iterations=1)
    jpgm.KMeans.fit(key, job.x, 2, restarts=2, max_iterations=1).model.em_step(job.x)
    jpgm.NaiveBayes.estimate(counts, labels, emission=jpgm.Multinomial).mode(counts)
    jpgm.NaiveBayes.estimate(job.x, labels).mode(job.x)


def use_topics(key):
    counts = [[40, 1, 0], [0, 2, 3]]
    lda = jpgm.LDA.fit(key, counts, 2, num_sweeps=2).model
    lda.marginals(counts, key=key, num_sweeps=1), lda.perplexity(counts), lda.refit(key, counts, num_sweeps=1)
    jpgm.compare(lda, [[1, 1, 0]], key=key, methods=[jpgm.Gibbs(4, num_chains=2)])
    with jpgm.checkpoints("lda.safetensors", every=1):
        lda.refit(key, counts, num_sweeps=3, num_warmup=2, thinning=2)


def test_every_compiled_function_lowers_cleanly(accelerator, monkeypatch, tmp_path, key):
    monkeypatch.chdir(tmp_path)
    watch = Watch(monkeypatch)
    with warnings.catch_warnings(action="ignore", category=jpgm.JpgmWarning):
        for use in (use_networks, use_sequences, use_rows, use_topics):
            use(key)
    assert list(watch.faults) == []
    assert len(watch.names) > 30
    assert watch.names - watch.called == CPU_ONLY


@pytest.mark.parametrize("make", [jobs.hmm, jobs.network, jobs.mixture])
def test_queries_and_their_gradients_lower_under_jit(make, accelerator):
    job = jobs.build(make).part(slice(3))
    slope = jax.grad(lambda model, x: model.log_prob(x).sum())
    assert (
        faults_of(
            jax.jit(lambda model, x: (slope(model, x), model.marginals(x), model.mode(x))), job.model, job.x
        )
        == []
    )


@pytest.mark.parametrize("make", [jobs.hmm, jobs.network, jobs.mixture, jobs.maxent])
def test_an_accelerators_plans_give_the_same_results(make, request):
    job, train = jobs.build(make), jobs.by_gradient if make is jobs.maxent else jobs.by_em
    fit = train(job)
    (marginals,) = jax.tree.leaves(fit.model.marginals(job.x))
    request.getfixturevalue("accelerator")
    jobs.assert_same_fit(train(job), fit)
    assert_allclose(*jax.tree.leaves(fit.model.marginals(job.x)), marginals, atol=1e-6)


def test_chunks_follow_an_accelerators_memory(request):
    assert at_once(1000) == 1000
    card = request.getfixturevalue("accelerator")
    lanes = most_lanes(2**14)
    card.size *= 4
    assert most_lanes(2**14) == 4 * lanes == 2**13
