"""Networks as pgmpy and pyAgrum write them. Equal sizes let a wrong order pass every check of shape."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jpgm
from tests.io.samples import XDSL

PARENTS = {"0": [], "1": ["0"], "2": [], "3": ["2", "0", "1"]}
SIZES = [(2, 2, 2, 2), (3, 3, 3, 3), (2, 3, 4, 2)]


def random_tables(sizes):
    rng = np.random.default_rng(0)
    return {
        name: rng.dirichlet(np.ones(sizes[int(name)]), [sizes[int(parent)] for parent in parents])
        for name, parents in PARENTS.items()
    }


def as_pgmpy(sizes, tables, parents=PARENTS):
    """UAI with each scope's parents reversed, and the numbers in the order (child, parents)."""
    scopes = [" ".join([str(len(own) + 1), *own[::-1], name]) for name, own in parents.items()]
    numbers = [
        f"{own.size}\n{' '.join(map(str, np.moveaxis(own, -1, 0).ravel()))}" for own in tables.values()
    ]
    return "\n".join(
        ["BAYES", str(len(sizes)), " ".join(map(str, sizes)), str(len(sizes)), *scopes, "", *numbers]
    )


def as_pyagrum(sizes, tables, path):
    gum = pytest.importorskip("pyagrum")
    peer = gum.BayesNet()
    for name, size in zip(PARENTS, sizes, strict=True):
        peer.add(gum.LabelizedVariable(f"v{name}", "", [f"s{state}" for state in range(size)]))
    for name, parents in PARENTS.items():
        scope = [f"v{variable}" for variable in (*parents, name)]
        for parent in scope[:-1]:
            peer.addArc(parent, scope[-1])
        for cell, value in np.ndenumerate(tables[name]):
            peer.cpt(scope[-1])[dict(zip(scope, cell, strict=True))] = value
    gum.saveBN(peer, str(path))
    return path


def assert_tables(factors, tables):
    assert len(factors) == len(tables)
    for scope, table in factors:
        scope = [name.removeprefix("v") for name in scope]
        axes = [scope.index(name) for name in (*PARENTS[scope[-1]], scope[-1])]
        assert_allclose(np.transpose(table, axes), tables[scope[-1]], atol=2e-6)


def families(net):
    return [((*net.parents[name], name), table) for name, table in net.tables.items()]


def test_the_child_slowest_shows_in_the_sums(read):
    net = read("BAYES 2 2 2 2 1 0 2 0 1 2 0.3 0.7 4 0.9 0.4 0.1 0.6", "n.uai")
    assert_allclose(net.tables["0"] @ net.tables["1"], [0.55, 0.45], atol=1e-6)


@pytest.mark.parametrize("sizes", SIZES)
def test_uai_from_pgmpy(read, sizes):
    tables = random_tables(sizes)
    assert_tables(families(read(as_pgmpy(sizes, tables), "n.uai")), tables)


def test_rounded_uai_from_pgmpy(read):
    tables = {name: table.round(2) for name, table in random_tables(SIZES[1]).items()}
    assert_tables(read(as_pgmpy(SIZES[1], tables), "n.uai").factors, tables)


def test_sums_that_fit_both_orders_are_refused_in_the_layout_of_pgmpy(read):
    turn = np.roll(np.eye(3), 1, axis=1)
    text = as_pgmpy((3, 3), {"0": np.array([0.2, 0.3, 0.5]), "1": turn}, {"0": [], "1": ["0"]})
    with pytest.raises(jpgm.JpgmError, match="line 10: the order of the table of variable 1 is unclear"):
        read(text, "n.uai")
    assert_allclose(read(text.replace("\n9\n", "\n\n9\n"), "n.uai").tables["1"], turn.T)


def test_bif_from_pgmpy_with_spaces_in_names(read):
    net = read("""network unknown { }
        variable blood pressure { type discrete [ 2 ] { very low, very high }; }
        variable age { type discrete [ 1 ] { over 60 }; }
        variable at risk { type discrete [ 2 ] { no, not sure }; }
        probability ( age ) { table 1.0 ; }
        probability ( blood pressure | age ) { ( over 60 ) 0.3, 0.7; }
        probability ( at risk | blood pressure, age ) {
            ( very high, over 60 ) 0.4, 0.6;
            ( very low, over 60 ) 0.9, 0.1;
        }""")
    assert net.states["blood pressure"] == ("very low", "very high")
    assert net.parents["at risk"] == ("blood pressure", "age")
    assert_allclose(net.tables["at risk"][:, 0], [[0.9, 0.1], [0.4, 0.6]], rtol=1e-6)


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("suffix", ["uai", "xdsl", "bif", "bifxml", "net"])
def test_every_format_from_pyagrum(tmp_path, sizes, suffix):
    tables = random_tables(sizes)
    path = as_pyagrum(sizes, tables, tmp_path / f"n.{suffix}")
    if suffix == "xdsl" and "aGrUM 3.3" not in path.read_text():
        pytest.skip("other versions are refused")
    assert_tables(families(jpgm.load(path)), tables)


def test_a_markov_network_from_pyagrum_follows_its_comments(read):
    numbers = " ".join(map(str, range(1, 13)))
    net = read(
        f"MARKOV\n3 # nbr Nodes\n2 2 3\n1 # nbr Factors\n3 1 2 0\n\n12 # {{2, 0, 1}}\n{numbers}", "m.uai"
    )
    ((scope, table),) = net.factors
    assert scope == ("1", "2", "0")
    assert_allclose(table, np.fromfunction(lambda b, c, a: 1 + c + 3 * a + 6 * b, (2, 3, 2)), rtol=1e-5)


def test_an_edited_file_of_pyagrum_is_refused(read, tmp_path):
    text = as_pyagrum(SIZES[0], random_tables(SIZES[0]), tmp_path / "n.uai").read_text()
    for edited in (
        text.replace("   #", " #"),
        text.replace("\n  ", " "),
        text.replace("BAYES", "BAYES # mine"),
        text.rstrip() + " # mine",
    ):
        with pytest.raises(jpgm.JpgmError, match=r"variable 3 is unclear: .*pyAgrum's order"):
            read(edited, "edited.uai")


def test_an_unknown_version_of_pyagrum_is_refused_where_order_matters(read):
    text = XDSL.replace("<genie>", '<genie app="aGrUM 3.30.1">')
    assert read(text, "n.xdsl").parents["b"] == ("a",)
    text = text.replace("deterministic", "cpt").replace("resultingstates", "probabilities")
    with pytest.raises(jpgm.JpgmError, match=r"line 6: c has several parents.*not for aGrUM 3\.30\.1"):
        read(text, "n.xdsl")


@pytest.mark.parametrize("suffix", ["xdsl", "uai"])
def test_alarm_from_pyagrum(published, tmp_path, suffix):
    gum, alarm = pytest.importorskip("pyagrum"), published("alarm")
    if suffix == "xdsl" and not gum.__version__.startswith("3.3."):
        pytest.skip("other versions are refused")
    jpgm.save(alarm, tmp_path / "n.bif")
    peer = gum.loadBN(str(tmp_path / "n.bif"))
    gum.saveBN(peer, str(tmp_path / f"n.{suffix}"))
    for scope, table in families(jpgm.load(tmp_path / f"n.{suffix}")):
        scope = [peer.variable(int(name)).name() if suffix == "uai" else name for name in scope]
        axes = [scope.index(name) for name in (*alarm.parents[scope[-1]], scope[-1])]
        assert_allclose(np.transpose(table, axes), alarm.tables[scope[-1]], atol=2e-6)
