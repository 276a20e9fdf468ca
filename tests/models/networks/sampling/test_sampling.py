import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jpgm
from tests.builders import binary_network, possible_rows, random_network
from tests.oracles import enumeration

SAMPLERS = [jpgm.ForwardSampling(20_000), jpgm.LikelihoodWeighting(20_000), jpgm.Gibbs(20_000)]
RARE = {"asia": "yes", "tub": "yes", "lung": "yes", "smoke": "no"}
IMPOSSIBLE = {"grass": "wet", "rain": "no", "sprinkler": "off"}
every_sampler = pytest.mark.parametrize("method", SAMPLERS, ids=lambda method: type(method).__name__)


@pytest.mark.slow
@every_sampler
def test_error_bars_are_calibrated(method, key):
    definition = random_network(11, sizes=(2, 3), zeros=0.1)
    net, joint = jpgm.BayesNet.from_tables(*definition), enumeration.joint_table(*definition)
    row, soft = possible_rows(joint, 1, 0, observed=0.3)[0], np.arange(1.0, joint.shape[0] + 1)
    exact = enumeration.all_marginals(enumeration.with_evidence(joint, row, {0: soft}))
    result = net.marginals(
        np.tile(row, (60, 1)), likelihoods={net.variables[0]: soft}, method=method, key=key
    )
    scored = (exact > 0.01) & (exact < 0.99)
    z = (np.asarray(result.array) - exact)[:, scored] / np.asarray(result.stderr.array)[:, scored]
    assert result.converged.all()
    assert 0.8 < np.sqrt(np.mean(z**2)) < 1.2


@every_sampler
def test_the_key_decides_the_result(sprinkler, method):
    first, again, other = (
        sprinkler.marginals({"grass": "wet"}, method=method, key=jax.random.PRNGKey(seed))
        for seed in (1, 1, 2)
    )
    assert_array_equal(first.array, again.array)
    assert not np.array_equal(first.array, other.array)
    assert_array_equal(first["grass"], [1, 0])
    assert_array_equal(first.stderr["grass"], 0)
    assert {"probability", "stderr", "ess"} <= set(first.to_frame())


@every_sampler
def test_impossible_evidence(sprinkler, method, key):
    with pytest.raises(jpgm.ImpossibleEvidenceError):
        sprinkler.marginals(IMPOSSIBLE, method=method, key=key)
    with pytest.warns(jpgm.JpgmWarning, match="in row 0;"):
        result = sprinkler.marginals(pd.DataFrame([IMPOSSIBLE, {"grass": "wet"}]), method=method, key=key)
    assert_allclose(result["rain"][:, 0], [np.nan, 0.357688], atol=0.03)
    assert result.converged.tolist() == [False, True]


@every_sampler
def test_an_unseen_state_still_has_an_error_bar(method, key):
    result = jpgm.BayesNet.from_tables(*binary_network({}, {"a": 1e-12})).marginals(
        {}, method=method, key=key
    )
    assert result["a"][1] == 0
    assert (result.stderr["a"] > 1e-12).all()


@every_sampler
def test_everything_observed(sprinkler, method, key):
    result = sprinkler.marginals({"rain": "no", "sprinkler": "on", "grass": "wet"}, method=method, key=key)
    assert_array_equal(result.array, [0, 1, 1, 0, 1, 0])
    assert result.converged


@pytest.mark.parametrize("method", SAMPLERS[1:])
def test_rare_evidence(published, method, key):
    result = published("asia").marginals(RARE, method=method, key=key)
    assert result.converged
    assert abs(result["dysp"][0] - 0.76) < 4 * result.stderr["dysp"][0] < 0.03


def test_rejection_says_how_few_draws_it_kept(published, key):
    with pytest.raises(jpgm.ImpossibleEvidenceError, match="kept 0 of 1,000 draws"):
        published("asia").marginals(RARE, method=jpgm.ForwardSampling(1000), key=key)
    result = published("asia").marginals(
        {"asia": "yes", "tub": "yes"}, method=jpgm.ForwardSampling(50_000), key=key
    )
    assert 5 < result.num_kept < 60
    assert f"NOT converged: kept {result.num_kept} of 50,000 draws" in repr(result)


def test_weighting_notices_a_cause_too_rare_to_draw(key):
    net = jpgm.BayesNet.from_tables(
        *binary_network({"sign": ["cause"]}, {"cause": 1e-9, "sign": [1e-12, 0.9]})
    )
    result = net.marginals({"sign": "t"}, method=jpgm.LikelihoodWeighting(), key=key)
    assert not result.converged
    assert result.stderr["cause"][1] > 0.4


def test_weighting_notices_a_rare_cause_whose_effects_it_draws_one_by_one(key):
    parents = {f"{kind}{i}": [f"s{i}" if kind == "t" else "d"] for kind in "st" for i in range(8)}
    chances = {name: [0.005, 0.95] if name[0] == "s" else [0.15, 0.9] for name in parents}
    net = jpgm.BayesNet.from_tables(*binary_network(parents, {"d": 1e-6} | chances))
    result = net.marginals({f"t{i}": "t" for i in range(8)}, method=jpgm.LikelihoodWeighting(), key=key)
    assert not result.converged
    assert abs(result["d"][1] - 0.4951) < 1.96 * result.stderr["d"][1]


def test_weighting_converges_with_many_observed_children(key):
    parents = {f"c{i}": ["hub"] for i in range(60)}
    net = jpgm.BayesNet.from_tables(*binary_network(parents, {"hub": 0.3} | {c: [0.2, 0.8] for c in parents}))
    evidence = {name: "ft"[i % 2] for i, name in enumerate(parents)}
    result = net.marginals(evidence, method=jpgm.LikelihoodWeighting(1e4), key=key)
    assert result.converged
    assert abs(result["hub"][1] - 0.3) < 4 * result.stderr["hub"][1] < 0.02


def test_misuse_is_explained(sprinkler, key):
    for call, message in [
        (lambda: sprinkler.marginals({}, method=jpgm.Gibbs()), "pass key="),
        (lambda: sprinkler.marginals({}, method=jpgm.Gibbs(), key=0), "expected a random key"),
        (lambda: sprinkler.marginals({}, method="gibbs"), "method: expected an object"),
        (lambda: sprinkler.mode({}, method=jpgm.Gibbs()), "JunctionTree"),
        (jax.jit(lambda: sprinkler.marginals({}, method=jpgm.Gibbs(), key=key)), "cannot run under jit"),
        (lambda: jpgm.LikelihoodWeighting(0), "num_samples"),
        (lambda: jpgm.Gibbs(num_chains=1), "num_chains"),
        (lambda: jpgm.Gibbs(blocks=[["a", "b"], ["b"]]), "'b' is listed twice"),
        (
            lambda: sprinkler.marginals({}, method=jpgm.Gibbs(blocks=[["rian"]]), key=key),
            "did you mean 'rain'",
        ),
    ]:
        with pytest.raises(jpgm.JpgmError, match=message):
            call()


@pytest.mark.slow
@every_sampler
def test_an_accelerator_runs_rows_with_different_evidence_side_by_side(sprinkler, method, key, accelerator):
    everything = {"rain": "no", "sprinkler": "on", "grass": "wet"}
    rows = pd.DataFrame([{"grass": "wet"}, IMPOSSIBLE, {}, everything, {"sprinkler": "on"}])
    soft = {"rain": np.linspace([1, 1], [1, 0.2], 5)}
    with pytest.warns(jpgm.JpgmWarning, match="in row 1;"):
        result = sprinkler.marginals(rows, likelihoods=soft, method=method, key=key)
    with pytest.warns(jpgm.JpgmWarning, match="in row 1;"):
        exact = sprinkler.marginals(rows, likelihoods=soft)
    assert result.converged.tolist() == [True, False, True, True, True]
    errors = np.abs(np.asarray(result.array - exact.array))[result.converged]
    assert (errors <= 4.5 * np.asarray(result.stderr.array)[result.converged] + 1e-6).all()
    assert np.nanmax(result.stderr.array) < 0.02
