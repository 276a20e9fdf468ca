import itertools

import networkx as nx
import numpy as np
import pytest

import jpgm
from jpgm import MarkovNet
from tests.builders import BINARY, random_field, random_network, spin_cycle, xor
from tests.oracles import enumeration


def test_the_burglar_network_has_its_textbook_structure():
    net = jpgm.example("burglar")
    graph = net.to_networkx()
    assert sorted(graph.predecessors("alarm")) == ["burglary", "earthquake"]
    assert graph.nodes["alarm"]["states"] == net.states["alarm"]
    assert nx.utils.edges_equal(net.moral_graph().edges, [*graph.edges, ("burglary", "earthquake")])
    assert nx.utils.graphs_equal(net.to_markov_net().to_networkx(), net.moral_graph())
    assert net.markov_blanket("burglary") == ("earthquake", "alarm")
    assert net.markov_blanket(["john_calls", "alarm"]) == ("burglary", "earthquake", "mary_calls")
    assert net.maximal_cliques() == [
        ("alarm", "john_calls"),
        ("alarm", "mary_calls"),
        ("burglary", "earthquake", "alarm"),
    ]
    assert len(net.cliques()) == 5 + 5 + 1
    assert net.separated("burglary", "earthquake")
    assert not net.separated("burglary", "earthquake", "john_calls")
    assert not net.to_markov_net().separated("burglary", "earthquake")


@pytest.mark.parametrize("directed", [True, False])
def test_separation_is_independence_for_tables_in_general_position(directed):
    if directed:
        parts = random_network(2, 5, sizes=(2,), zeros=0)
        net, joint = jpgm.BayesNet.from_tables(*parts), enumeration.joint_table(*parts)
    else:
        parts = random_field(2, 5, 4, sizes=(2,), zeros=0)
        net, joint = MarkovNet.from_factors(*parts), enumeration.product_table(*parts)
    verdicts = []
    for a, b, *rest in (order for order in itertools.permutations(range(5), 4) if order[0] < order[1]):
        for given in (rest[:0], rest[:1], rest):
            table = enumeration.posterior(joint, [a, b, *given]).reshape(2, 2, -1)
            names = [net.variables[a], net.variables[b], [net.variables[v] for v in given]]
            verdicts.append(net.separated(*names))
            assert verdicts[-1] == np.allclose(
                table[0, 0] * table[1, 1], table[0, 1] * table[1, 0], rtol=1e-9, atol=0
            )
    assert set(verdicts) == {True, False}


def test_numerical_independence_sees_what_the_graph_cannot():
    net = jpgm.BayesNet.from_tables(*xor())
    assert net.independent("a", "c")
    assert not net.separated("a", "c")
    assert not net.independent("a", "b", given="c")
    assert not net.independent(["a", "b"], "c")
    assert spin_cycle(1).independent("0", "2", ["1", "3"])
    assert not spin_cycle(1).independent("0", "2", ["1"])


def test_a_product_of_factors_has_every_markov_property_of_its_graph_and_not_of_a_sparser_one(sprinkler):
    assert spin_cycle(1, 6).markov_properties() == sprinkler.markov_properties() == (True, True, True)
    assert spin_cycle(1, 6).markov_properties(nx.path_graph(6)) == (False, False, False)


def test_zeros_part_the_three_properties():
    def copies(*pairs):
        names = sorted({name for pair in pairs for name in pair})
        return MarkovNet.from_factors(
            dict.fromkeys(names, BINARY), [(tuple(pair), np.eye(2)) for pair in pairs]
        )

    assert copies("ab", "bc").markov_properties(nx.Graph([("b", "c")])) == (True, False, False)
    assert copies("ab", "bc", "cd").markov_properties(nx.Graph(["ab", "cd"])) == (True, True, False)


def test_bad_requests_are_named(sprinkler):
    with pytest.raises(jpgm.JpgmError, match="they share rain"):
        sprinkler.separated("rain", "grass", ["rain"])
    with pytest.raises(jpgm.JpgmError, match="did you mean 'rain'"):
        sprinkler.markov_blanket("rian")
    with pytest.raises(jpgm.TooLargeError, match="up to 12"):
        spin_cycle(1, 13).markov_properties()
