import itertools

import numpy as np
from hypothesis import given, settings, strategies

import jpgm
from jpgm.inference.sampling.gibbs_blocks import Conditioned, colour_classes
from tests.builders import possible_rows, random_network, xor
from tests.oracles import enumeration


@settings(max_examples=60)
@given(strategies.integers(0, 10**6))
def test_possible_states_are_every_combination_of_the_blocks_own(seed):
    definition = random_network(seed, zeros=0.1)
    net, joint = jpgm.BayesNet.from_tables(*definition), enumeration.joint_table(*definition)
    row = possible_rows(joint, 1, seed)[0]
    support = enumeration.with_evidence(joint, row) > 0
    blocks = Conditioned(net.structure.graph, np.asarray(net.log_entries), row).tied_blocks()
    counts = [support.any(axis=tuple(set(range(6)) - set(block))).sum() for block in blocks]
    assert np.prod(counts) == support.sum()


def test_evidence_takes_variables_out_of_blocks():
    net = jpgm.BayesNet.from_tables(*xor())
    tables = net.structure.graph, np.asarray(net.log_entries)
    assert Conditioned(*tables, np.array([-1, -1, 1])).tied_blocks() == [(0, 1)]
    assert Conditioned(*tables, np.array([1, 1, -1])).tied_blocks() == [(2,)]


def test_variables_of_one_colour_share_no_table():
    graph = jpgm.BayesNet.from_tables(*random_network(0, 30)).structure.graph
    colours = colour_classes(graph, [(variable,) for variable in range(30)])
    assert sorted(v for colour in colours for v in colour.variables) == list(range(30))
    assert len(colours) < 10
    assert all(
        len(set(colour.variables) & set(scope)) <= 1
        for colour, scope in itertools.product(colours, graph.scopes)
    )
