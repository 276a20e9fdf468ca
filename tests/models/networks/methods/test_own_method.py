"""A method written with public names alone, as a user would write it."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jpgm
from tests.builders import possible_rows, random_field, random_network
from tests.oracles import enumeration


class Einsum(jpgm.InferenceMethod):
    def __init__(self, xp=np):
        self.xp = xp

    def table(self, query, names):
        axis = {name: 1 + position for position, name in enumerate(query.network.states)}
        operands = []
        for scope, log in query.network.log_factors:
            operands += [self.xp.exp(log), [axis[name] for name in scope]]
        for name, log in query.log_evidence.items():
            operands += [self.xp.exp(log), [0, axis[name]]]
        return self.xp.einsum(*operands, [0, *map(axis.get, names)])

    def marginals(self, query):
        tables = {name: self.table(query, [name]) for name in query.targets}
        with np.errstate(invalid="ignore"):
            return {name: table / table.sum(axis=1, keepdims=True) for name, table in tables.items()}

    def log_partition(self, query):
        return self.xp.log(self.table(query, []))

    def mode(self, query):
        table = self.table(query, query.targets)
        return np.column_stack(
            np.unravel_index(table.reshape(len(table), -1).argmax(axis=1), table.shape[1:])
        )


class Returns(jpgm.InferenceMethod):
    def __init__(self, answer):
        self.marginals = self.mode = answer


@pytest.fixture(params=["directed", "undirected"])
def net_and_product(request):
    if request.param == "directed":
        return jpgm.BayesNet.from_tables(*random_network(3)), enumeration.joint_table(*random_network(3))
    # Potentials this large keep part of their logarithm in `log_scales`.
    states, factors = random_field(3)
    factors[0] = (factors[0][0], 1e20 * factors[0][1])
    return jpgm.MarkovNet.from_factors(states, factors), enumeration.product_table(states, factors)


def test_it_matches_enumeration_on_a_batch_with_soft_evidence(net_and_product):
    net, product = net_and_product
    rows, axis = possible_rows(product / product.sum(), 5, 0), int(np.argmax(product.shape))
    soft = 10 * np.random.default_rng(0).random((5, product.shape[axis]))
    joints = [
        enumeration.with_evidence(product, row, {axis: own}) for row, own in zip(rows, soft, strict=True)
    ]
    options = {"likelihoods": {net.variables[axis]: soft}, "method": Einsum()}
    masses = np.array([joint.sum() for joint in joints])

    assert_allclose(
        net.marginals(rows, **options).array, list(map(enumeration.all_marginals, joints)), atol=1e-6
    )
    assert_allclose(net.log_prob(rows, **options), np.log(masses / product.sum()), atol=1e-5)
    best = [
        joint[tuple(ids)] for joint, ids in zip(joints, np.asarray(net.mode(rows, **options)), strict=True)
    ]
    assert_allclose(best, [joint.max() for joint in joints], rtol=1e-5)
    if isinstance(net, jpgm.MarkovNet):
        assert_allclose(net.log_partition(rows, **options), np.log(masses), rtol=1e-6)


def test_its_results_are_labelled(sprinkler):
    one = sprinkler.marginals({"grass": "wet"}, variables=["rain"], method=Einsum())
    assert list(one) == ["rain"]
    assert_allclose(one["rain"], [0.357688, 0.642312], atol=1e-6)
    assert sprinkler.mode({"grass": "wet"}, method=Einsum()) == sprinkler.mode({"grass": "wet"})
    frame = pd.DataFrame({"grass": ["wet", None]}, index=["monday", "tuesday"])
    pd.testing.assert_frame_equal(
        sprinkler.marginals(frame, method=Einsum()).to_frame(),
        sprinkler.marginals(frame).to_frame(),
        atol=1e-6,
    )


def test_it_runs_under_jit_if_written_in_jax(sprinkler):
    found = jax.jit(lambda net, x: net.marginals(x, method=Einsum(jnp)))(sprinkler, np.array([-1, -1, 0]))
    assert_allclose(found.array, sprinkler.marginals(np.array([-1, -1, 0])).array, atol=1e-6)


def test_compare_scores_it_on_one_case_and_on_a_batch(sprinkler, key):
    uniform = Returns(
        lambda query: {name: np.full(log.shape, 0.5) for name, log in query.log_evidence.items()}
    )
    methods = {"einsum": Einsum(), "uniform": uniform}
    one = jpgm.compare(sprinkler, {"grass": "wet"}, key=key, methods=methods).to_frame()
    assert_allclose(one["max_error"], [0, 0, 0.146728], atol=1e-6)

    rows = np.array([[-1, -1, 0], [-1, 0, -1], [1, 1, 0]])
    with pytest.warns(jpgm.JpgmWarning, match="row 2"):
        batch = jpgm.compare(sprinkler, rows, key=key, methods=methods).to_frame()
    errors = np.abs(np.asarray(sprinkler.marginals(rows[:2]).array) - 0.5)[np.repeat(rows[:2] < 0, 2, axis=1)]
    assert_allclose(batch["max_error"], [0, 0, errors.max()], atol=1e-6)
    assert_allclose(batch["mean_error"], [0, 0, errors.mean()], atol=1e-6)


def test_it_receives_the_key(sprinkler, key):
    keys = []
    method = Returns(lambda query: keys.append(query.required_key(method)) or Einsum().marginals(query))
    sprinkler.marginals(method=method, key=key)
    assert_array_equal(jax.random.key_data(keys[0]), jax.random.key_data(key))
    with pytest.raises(jpgm.JpgmError, match="key: Returns draws random numbers"):
        sprinkler.marginals(method=method)


def test_mistakes_are_named(sprinkler, key):
    no_rows = Returns(lambda query: dict.fromkeys(query.targets, np.full(2, 0.5)))
    for call, message in [
        (lambda: sprinkler.joint(["rain"], method=Einsum()), "Einsum cannot answer joint"),
        (lambda: sprinkler.sample_posterior(key, method=Einsum()), "Einsum cannot answer sample"),
        (lambda: sprinkler.log_prob(method=jpgm.Gibbs()), "Gibbs cannot answer log_prob"),
        (lambda: sprinkler.marginals(method=jpgm.IteratedConditionalModes()), "cannot answer marginals"),
        (lambda: sprinkler.marginals(method=Einsum), "method: expected an object"),
        (lambda: jpgm.compare(sprinkler, key=key, methods=["gibbs"]), "methods: expected an object"),
        (lambda: sprinkler.marginals(method=no_rows), r"the shape \[2\], not \[1, 2\]"),
        (lambda: sprinkler.marginals(method=Returns(lambda query: {})), "each of query.targets"),
        (lambda: sprinkler.mode(method=Returns(lambda query: np.full((1, 3), 2))), "ids"),
        (lambda: sprinkler.marginals(np.array([1, 1, 0]), method=Einsum()), "impossible, or Einsum gave NaN"),
    ]:
        with pytest.raises(jpgm.JpgmError, match=message):
            call()


def test_a_dataclass_may_require_any_settings_and_lda_refuses_it(key):
    @dataclasses.dataclass
    class Own(jpgm.InferenceMethod):
        num_samples: int
        num_chains: int

    topics = jpgm.LDA([[0.5, 0.5], [0.1, 0.9]], alpha=0.5, eta=0.5)
    with pytest.raises(jpgm.JpgmError, match=r"Gibbs\(\) alone, not Own"):
        jpgm.compare(topics, np.array([[2, 1]]), key=key, methods=[Own(100, 4)])


@pytest.mark.parametrize("row", [np.log([0.5, 0.5]), [2.0, 1.0]])
def test_marginals_that_are_no_probabilities_are_refused(row, sprinkler):
    class Careless(jpgm.InferenceMethod):
        def marginals(self, query):
            return dict.fromkeys(query.targets, np.array([row]))

    with pytest.raises(jpgm.JpgmError, match="Careless must return probabilities"):
        sprinkler.marginals(method=Careless())
