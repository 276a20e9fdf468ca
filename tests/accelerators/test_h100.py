"""The main programs of every family, as XLA compiles them for an H100 when planned for 16 GiB."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import sparse

import jpgm
from tests.accelerators.h100 import HAS_COMPILER, Compiled
from tests.accelerators.programs import Program, programs_of

pytestmark = pytest.mark.skipif(not HAS_COMPILER, reason="run it with .ci/h100")

GIB, MOST_ELEMENTS_TO_RUN = 2**30, 2**23
REPRODUCIBLE = {"xla_gpu_exclude_nondeterministic_ops": True}
# A loop of unknown length waits for the host after each turn. This many launches hide the wait.
LAUNCHES_PER_WAIT = 32


def largest(programs):
    return max(programs, key=lambda own: len(own.equations()) * own.largest_array())


def main_program(call):
    return Compiled(largest(programs_of(call, MOST_ELEMENTS_TO_RUN)))


def has_while_loop(program):
    return any(equation.primitive.name == "while" for equation in program.equations())


def waits_of(program):
    return [
        loop for loop in program.loops if loop.trips is None and loop.launches_per_turn < LAUNCHES_PER_WAIT
    ]


def uniform(*shape):
    return np.full(shape, 1 / shape[-1])


def gaussian(states, dims, kind):
    covariance = np.tile(np.eye(dims), (states, 1, 1)) if kind == "full" else np.ones((states, dims))
    return jpgm.Gaussian(np.random.default_rng(0).normal(size=(states, dims)), covariance, kind)


def hmm_with(emission):
    return jpgm.HMM(uniform(emission.num_states), uniform(*[emission.num_states] * 2), emission)


def layered_network(rng, size=40):
    parents = {f"v{i}": [f"v{j}" for j in range(max(i - 2, 0), i)] for i in range(size)}
    tables = {name: rng.dirichlet(np.ones(3), [3] * len(own)) for name, own in parents.items()}
    return jpgm.BayesNet.from_tables(dict.fromkeys(parents, ("a", "b", "c")), parents, tables)


def cases(rng, count=4096):
    return np.where(rng.random((count, 40)) < 0.2, rng.integers(0, 3, (count, 40)), -1)


def words(rng, documents, length, size=2000):
    ids = rng.integers(0, size, documents * length)
    return sparse.csr_array((np.ones(len(ids)), (np.arange(len(ids)) // length, ids)), (documents, size))


def test_the_compiler_shows_atomics_loops_and_memory(tmp_path):
    def add(terms, cells):
        return jnp.zeros(50).at[cells].add(terms)

    def loops(x, count):
        return lax.fori_loop(
            0, count, lambda _, x: lax.fori_loop(0, 100, lambda _, x: jnp.sin(x[::-1]), x), x
        )

    terms, cells = np.ones(2**20, np.float32), np.ones(2**20, np.int32)
    for options in ({}, REPRODUCIBLE):
        folder = tmp_path / str(len(options))
        program = Compiled(Program.of(add, terms, cells, **options), xla_dump_to=str(folder))
        ptx = "".join(path.read_text() for path in folder.glob("*.ptx"))
        assert ".entry" in ptx
        assert bool(re.search(r"\b(atom|red)\.", ptx)) == bool(program.float_atomics) == (not options)
        assert program.loops == []
        assert program.bytes > terms.nbytes + cells.nbytes
    program = Compiled(Program.of(loops, terms, 3))
    assert [(loop.trips, loop.depth) for loop in program.loops] == [(100, 1), (None, 0)]
    assert 100 <= program.launches < 500


def baum_welch(rng, key):
    x = jpgm.Ragged.from_list(rng.integers(0, 500, (512, 128)))
    jpgm.fit_em(hmm_with(jpgm.Categorical(uniform(16, 500))), x, max_iterations=1)


def viterbi(rng, key):
    hmm_with(gaussian(16, 4, "diagonal")).mode(jpgm.Ragged.from_list(rng.normal(size=(512, 128, 4))))


def exact_inference(rng, key):
    layered_network(rng).marginals(cases(rng))


def network_em(rng, key):
    jpgm.fit_em(layered_network(rng), cases(rng), max_iterations=1)


def gibbs(rng, key):
    layered_network(rng).marginals({"v7": "a"}, method=jpgm.Gibbs(2048, num_chains=64), key=key)


def single_site_gibbs(rng, key):
    grid = jpgm.MarkovNet.ising_grid(0.3, rng.normal(size=(40, 40)))
    grid.marginals(method=jpgm.Gibbs(512, num_chains=4, num_warmup=8), key=key)


def belief_propagation(rng, key):
    jpgm.MarkovNet.ising_grid(0.3, rng.normal(size=(64, 64))).marginals(method=jpgm.BeliefPropagation())


def gaussian_mixture(rng, key):
    mixture = jpgm.Mixture(uniform(8), gaussian(8, 8, "full"))
    jpgm.fit_em(mixture, rng.normal(size=(50_000, 8)), max_iterations=1)


def kmeans(rng, key):
    jpgm.fit_em(jpgm.KMeans(rng.normal(size=(64, 8))), rng.normal(size=(50_000, 8)), max_iterations=1)


def naive_bayes(rng, key):
    jpgm.NaiveBayes.estimate(words(rng, 4000, 30), rng.integers(0, 8, 4000), emission=jpgm.Multinomial)


def crf(rng, key):
    labels = jpgm.Ragged.from_list(rng.integers(0, 8, (512, 32)))
    x = jpgm.Ragged(jpgm.Sparse(rng.integers(0, 2000, (512 * 32, 4)), width=2000), labels.layout)
    model = jpgm.CRF(state=np.zeros((2000, 8)), transition=np.zeros((8, 8)))
    jpgm.fit_gradient(model, x, labels, l2=1.0, max_iterations=1)


def lda(rng, key):
    jpgm.LDA.fit(key, words(rng, 300, 60), 20, num_sweeps=4)


@pytest.mark.parametrize(
    "job",
    [
        baum_welch,
        viterbi,
        exact_inference,
        network_em,
        gibbs,
        single_site_gibbs,
        belief_propagation,
        gaussian_mixture,
        kmeans,
        naive_bayes,
        crf,
        lda,
    ],
)
def test_a_familys_main_programs_suit_the_card(job, accelerator, key):
    programs = programs_of(lambda: job(np.random.default_rng(0), key), MOST_ELEMENTS_TO_RUN)
    for program in map(Compiled, {largest(programs), *filter(has_while_loop, programs)}):
        assert program.float_atomics == []
        # Belief propagation stops on convergence, so it has to ask after each iteration.
        assert len(waits_of(program)) <= (job is belief_propagation), program
        assert program.bytes < accelerator.size / 4
        # A scatter that the compiler cannot sort becomes a loop with a turn for each update.
        assert [loop for loop in program.loops if (loop.trips or 0) > 2**11] == []
        assert program.launches < 2**18


@pytest.mark.parametrize(
    "verb", [jpgm.HMM.marginals, lambda *job: jpgm.fit_em(*job, max_iterations=1)], ids=["marginals", "em"]
)
def test_an_hmms_chunks_follow_the_size_of_its_emission(verb, accelerator):
    steps = np.random.default_rng(0).standard_normal((2048, 256, 128), np.float32)
    program = main_program(lambda: verb(hmm_with(gaussian(32, 128, "full")), jpgm.Ragged.from_list(steps)))
    assert program.bytes < accelerator.size / 4


@pytest.mark.parametrize("verb", ["marginals", "perplexity"])
def test_a_few_short_documents_take_little_memory_with_many_topics(verb, accelerator, key):
    rng = np.random.default_rng(0)
    model, x = jpgm.LDA(rng.dirichlet(np.ones(2000), 1000), alpha=0.1), words(rng, 170, 100)
    options = {"key": key, "num_sweeps": 1} if verb == "marginals" else {}
    program = main_program(lambda: getattr(model, verb)(x, **options))
    assert program.bytes < GIB


def test_missing_components_cost_few_launches_a_step(accelerator):
    steps = jax.ShapeDtypeStruct((4096, 2, 128), np.float32)
    program = Compiled(Program.of(jpgm.Gaussian.log_prob, gaussian(32, 128, "full"), steps))
    # Even if every step lacks one. Alone, a step takes ten launches for each dimension.
    assert program.launches / len(steps) < 64


@pytest.mark.parametrize(
    "build",
    [
        lambda: (gaussian(32, 32, "full"), np.zeros((1, 32))),
        lambda: (gaussian(32, 16, "diagonal"), np.zeros((1, 16))),
        lambda: (jpgm.Poisson(np.ones(32)), np.zeros(1)),
        lambda: (jpgm.Categorical(uniform(32, 500)), np.zeros(1, int)),
        lambda: (jpgm.Bernoulli(uniform(32, 500)), np.zeros((1, 500))),
        lambda: (jpgm.Multinomial(uniform(32, 500)), np.zeros((1, 500))),
    ],
    ids=["full", "diagonal", "poisson", "categorical", "bernoulli", "multinomial"],
)
def test_an_emission_knows_its_working_memory(build, accelerator):
    def e_step(emission, x):
        scores = emission.log_prob(x)
        return scores, emission.statistics(x, jax.nn.softmax(scores))

    emission, example = build()
    x, steps = emission.encode(jpgm.Ragged.from_list([example])), 2**26 // emission.numbers_per_step
    program = Compiled(
        Program.of(e_step, emission, jax.ShapeDtypeStruct((steps, *x.shape[1:]), x.dtype), **REPRODUCIBLE)
    )
    assert 0.5 < program.bytes / (4 * steps * emission.numbers_per_step) < 4
