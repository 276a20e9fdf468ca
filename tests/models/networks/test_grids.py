"""The methods that work on arrays, for networks too large to plan table by table."""

import jax
import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.infer import MCMC

import jpgm
from jpgm import IteratedConditionalModes, MarkovNet
from jpgm.models.networks.sampling import gibbs_setup
from tests.builders import noisy_picture, possible_rows, random_field, spin_cycle
from tests.oracles import enumeration

ICM = IteratedConditionalModes()


@pytest.fixture
def by_sites(monkeypatch):
    monkeypatch.setattr(gibbs_setup, "MOST_VARIABLES_FOR_BLOCKS", 0)


def small_networks():
    rng = np.random.default_rng(0)
    uneven = rng.normal(size=(2, 5)) / 2, rng.normal(size=(3, 4)) / 2
    distance = -np.abs(np.subtract.outer(range(3), range(3)))
    return {
        "ising": lambda: MarkovNet.ising_grid(0.3, rng.normal(size=(4, 3)) / 2),
        "uneven": lambda: MarkovNet.ising_grid(uneven, rng.normal(size=(3, 5)) / 2),
        "row": lambda: MarkovNet.potts_grid(0.8, rng.normal(size=(1, 5, 2))),
        "potts": lambda: MarkovNet.potts_grid(uneven, rng.normal(size=(3, 5, 3)), compatibility=distance),
        "graph": lambda: MarkovNet.potts(0.5, rng.normal(size=(9, 3)), graph=nx.wheel_graph(9)),
        "tables": lambda: MarkovNet.from_factors(*random_field(1, 7, 9, zeros=0)),
    }


@pytest.mark.slow
@pytest.mark.usefixtures("by_sites")
@pytest.mark.parametrize("name", small_networks())
def test_site_by_site_gibbs_agrees_with_exact(name, key):
    net = small_networks()[name]()
    seen = {net.variables[1]: net.states[net.variables[1]][-1]}
    drawn = net.marginals(seen, method=jpgm.Gibbs(), key=key)
    assert drawn.converged
    assert drawn.block_sizes == (1,) * (len(net.variables) - 1)
    assert drawn.stderr.array.max() <= 0.005
    assert (np.abs(drawn.array - net.marginals(seen).array) <= 4.5 * drawn.stderr.array + 1e-6).all()


def test_a_frozen_grid_does_not_claim_to_have_converged(key):
    net = MarkovNet.ising_grid(2.0, np.full((40, 40), 1e-4))
    assert not net.marginals(method=jpgm.Gibbs(10_000), key=key).converged


def test_the_kernel_gives_whole_pictures(key):
    kernel = jpgm.GibbsKernel(MarkovNet.ising_grid(0.0, np.full((40, 30), 0.5)))
    mcmc = MCMC(
        kernel, num_warmup=1, num_samples=20, num_chains=2, chain_method="vectorized", progress_bar=False
    )
    mcmc.run(key)
    draws = mcmc.get_samples()["states"]
    assert draws.shape == (40, 40, 30)
    assert_allclose(draws.mean(), 0.731059, atol=0.01)


@pytest.mark.optimised(only=True)
def test_denoising_reaches_the_reference_figures(key):
    clean, noisy = noisy_picture()
    net = MarkovNet.ising_grid(1.0, 1.1 * noisy)

    def wrong(ids):
        return int(np.sum(2 * np.asarray(ids) - 1 != clean))

    assert_allclose(-net.energy((noisy + 1) // 2), 37396.4, rtol=1e-6)
    assert wrong(net.mode(method=ICM)) == 104
    assert_allclose(-net.energy(net.mode(method=ICM)), 45079.6, rtol=1e-6)
    assert 45079.6 < -net.energy(net.mode(method=jpgm.BeliefPropagation())) < 45134.7
    for method in (jpgm.BeliefPropagation(), jpgm.Gibbs(6400)):
        assert wrong(net.marginals(method=method, key=key).to_array().argmax(axis=-1)) <= 80


@pytest.mark.parametrize("seed", range(4))
def test_conditional_modes_end_where_no_one_change_helps(seed):
    states, factors = random_field(seed, zeros=0.1 * (seed % 2))
    net, product = MarkovNet.from_factors(states, factors), enumeration.product_table(states, factors)
    starts = possible_rows(product / product.sum(), 5, seed, observed=1)
    rows = np.where(np.arange(6)[None] == 2, starts, -1)
    found = np.asarray(net.mode(rows, method=IteratedConditionalModes(start=starts)))
    assert_array_equal(found[:, 2], starts[:, 2])
    for start, best in zip(starts, found, strict=True):
        assert product[tuple(best)] >= product[tuple(start)]
        for axis in (0, 1, 3, 4, 5):
            assert product[tuple(best)] >= product[(*best[:axis], slice(None), *best[axis + 1 :])].max() * (
                1 - 1e-6
            )


@pytest.mark.slow
def test_conditional_modes_leave_an_impossible_start_and_report_failure(sprinkler):
    dry = {"rain": "no", "sprinkler": "off", "grass": "wet"}
    best = sprinkler.mode({"grass": "wet"}, method=IteratedConditionalModes(start=dry))
    assert np.isfinite(sprinkler.log_prob(best))
    with pytest.raises(jpgm.ImpossibleEvidenceError, match="found no state"):
        sprinkler.mode(dry, method=ICM)
    with pytest.warns(jpgm.JpgmWarning, match="did not converge"):
        spin_cycle(1).mode(method=IteratedConditionalModes(max_iterations=1))
    with pytest.raises(jpgm.JpgmError, match=r"ids \(spins \+ 1\)"):
        spin_cycle(1).mode(method=IteratedConditionalModes(start=np.array([1, -1, 1, 1])))


def test_a_stack_of_pictures_is_denoised_under_vmap():
    pictures = np.random.default_rng(0).choice([-1.0, 1.0], (3, 8, 9))

    def denoise(picture):
        return MarkovNet.ising_grid(1.0, 1.1 * picture).mode(method=ICM)

    assert_array_equal(jax.jit(jax.vmap(denoise))(pictures), list(map(denoise, pictures)))
