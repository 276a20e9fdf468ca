import jax
import numpy as np
import pytest
from hypothesis import given, settings, strategies
from numpy.testing import assert_allclose

import jpgm
from jpgm.models.networks.methods import exact
from tests.builders import possible_rows, random_network
from tests.oracles import enumeration

seeds = strategies.integers(0, 10**6)


def make_case(seed, num_rows=5):
    definition = random_network(seed)
    joint = enumeration.joint_table(*definition)
    rows = possible_rows(joint, num_rows, seed)
    return (
        jpgm.BayesNet.from_tables(*definition),
        rows,
        [enumeration.with_evidence(joint, row) for row in rows],
    )


def assert_frequencies_match(draws, joint):
    counts = np.bincount(np.ravel_multi_index(np.asarray(draws).T, joint.shape), minlength=joint.size)
    expected = len(draws) * joint.ravel() / joint.sum()
    assert not counts[expected == 0].any()
    assert (np.abs(counts - expected) <= 5 * np.sqrt(expected) + 3).all()


@given(seeds)
def test_marginals_and_log_prob(seed):
    net, rows, joints = make_case(seed)
    expected = [enumeration.all_marginals(joint) for joint in joints]
    assert_allclose(net.marginals(rows).array, expected, atol=1e-6)
    assert_allclose(net.marginals(rows, method=jpgm.VariableElimination()).array, expected, atol=1e-6)
    assert_allclose(net.log_prob(rows), np.log([joint.sum() for joint in joints]), atol=1e-5)


@pytest.mark.slow
@given(seeds)
def test_joint_with_soft_evidence(seed):
    net, rows, joints = make_case(seed)
    likelihoods = 10 * np.random.default_rng(seed).random((5, joints[0].shape[2]))
    joints = [
        enumeration.with_evidence(j, [-1] * 6, {2: soft}) for j, soft in zip(joints, likelihoods, strict=True)
    ]
    found = net.joint(
        [net.variables[axis] for axis in (4, 0, 3)], rows, likelihoods={net.variables[2]: likelihoods}
    )
    assert_allclose(found, [enumeration.posterior(joint, (4, 0, 3)) for joint in joints], atol=1e-6)


@given(seeds)
def test_mode(seed):
    net, rows, joints = make_case(seed)
    for best, joint in zip(np.asarray(net.mode(rows)), joints, strict=True):
        assert_allclose(joint[tuple(best)], joint.max(), rtol=1e-6)


@pytest.mark.slow
@settings(max_examples=5)
@given(seeds)
def test_draws(seed):
    net, rows, joints = make_case(seed, 2)
    key = jax.random.key(seed)
    assert_frequencies_match(net.sample(key, 30_000), enumeration.joint_table(*random_network(seed)))
    for draws, joint in zip(net.sample_posterior(key, rows, 30_000), joints, strict=True):
        assert_frequencies_match(draws, joint)


@pytest.mark.slow
@settings(max_examples=25)
@given(seeds)
def test_pruned_queries(seed):
    definition = random_network(seed, 7, sizes=(2, 3), zeros=0.05)
    net, joint = jpgm.BayesNet.from_tables(*definition), enumeration.joint_table(*definition)
    row = possible_rows(joint, 1, seed)[0]
    joint = enumeration.with_evidence(joint, row, {5: np.arange(1, joint.shape[5] + 1)})
    soft = {net.variables[5]: np.arange(1, joint.shape[5] + 1)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exact, "is_cheap", lambda structure: False)
        found = net.marginals(row, variables=net.variables[:2], likelihoods=soft)
        assert_allclose(found.array, enumeration.all_marginals(joint)[: len(found.array)], atol=1e-6)
        assert_allclose(net.log_prob(row, likelihoods=soft), np.log(joint.sum()), atol=1e-5)


def test_declaration_order_does_not_matter():
    states, parents, tables = random_network(7, sizes=(2, 3), zeros=0)
    net = jpgm.BayesNet.from_tables(states, parents, tables)
    mirrored = jpgm.BayesNet.from_tables(
        {name: states[name][::-1] for name in reversed(states)},
        {name: names[::-1] for name, names in parents.items()},
        {name: np.flip(np.moveaxis(table.T, 0, -1)) for name, table in tables.items()},
    )
    evidence = {"v5": "s1", "v2": "s0"}
    expected = net.marginals(evidence).to_frame()
    assert_allclose(mirrored.marginals(evidence).to_frame().loc[expected.index], expected, atol=1e-6)
    assert mirrored.mode(evidence) == net.mode(evidence)
