import numpy as np
import pytest

import jpgm
from jpgm.models.networks.sampling import importance
from tests.builders import random_network


@pytest.mark.parametrize("seed", range(12))
def test_the_bound_is_exact_when_tables_fit_and_higher_when_not(seed, monkeypatch):
    net = jpgm.BayesNet.from_tables(*random_network(seed, num_variables=7))
    graph, rng = net.structure.graph, np.random.default_rng(seed)
    states = np.indices(graph.sizes).reshape(len(graph.sizes), -1)
    chances = [net.tables[name][tuple(states[list(graph.scopes[v])])] for v, name in enumerate(net.variables)]
    case = states[:, np.prod(chances, axis=0).argmax()]
    observed = np.where(rng.random(len(case)) < 0.4, case, -1)
    factors = [
        np.eye(size)[seen] if seen >= 0 else rng.random(size) ** rng.integers(2)
        for size, seen in zip(graph.sizes, observed, strict=True)
    ]
    terms = np.prod(chances, axis=0)
    for v, name in enumerate(net.variables):
        weight = (net.tables[name] @ factors[v])[tuple(states[list(graph.scopes[v][:-1])])]
        terms = terms * factors[v][states[v]] * weight
    with np.errstate(divide="ignore"):
        arguments = (net.structure, np.float64(net.log_entries), observed, np.log(np.concatenate(factors)))
    assert importance.log_mean_square_bound(*arguments) == pytest.approx(np.log(terms.sum()), abs=1e-5)
    monkeypatch.setattr(importance, "_MOST_BUCKET_ENTRIES", 1)
    assert importance.log_mean_square_bound(*arguments) > np.log(terms.sum()) - 1e-5
