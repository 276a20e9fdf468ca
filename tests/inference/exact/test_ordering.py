import itertools

import networkx as nx
import numpy as np
import pytest

import jpgm
from jpgm.inference.exact.ordering import choose_order, is_within
from jpgm.inference.graph import FactorGraph
from tests.builders import grid


def test_a_tree_needs_no_clique_larger_than_an_edge():
    graph = FactorGraph([3] * 200, [(child // 3, child) for child in range(1, 200)])
    assert choose_order(graph.whole()).entries == 199 * 9 + 3 + 1


def test_several_tries_beat_the_first(published):
    part = published("andes").structure.graph.whole()
    assert not is_within(part, int(1.2 * choose_order(part).entries))


def test_a_hopeless_search_is_abandoned():
    assert choose_order(jpgm.BayesNet.from_tables(*grid(40)).structure.graph.whole()).order is None


@pytest.mark.slow
def test_a_grid_is_swept_with_a_front_no_wider_than_its_side():
    part = jpgm.MarkovNet.ising_grid(1, np.zeros((20, 20))).structure.graph.whole()
    left = nx.Graph(scope for scope in part.scopes() if len(scope) == 2)
    fronts = []
    for variable in choose_order(part).order:
        fronts.append(left.degree(variable))
        left.add_edges_from(itertools.combinations(list(left[variable]), 2))
        left.remove_node(variable)
    # The treewidth of a square grid is its side, so no order does better.
    assert max(fronts) == 20
