import gzip
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jpgm
from jpgm import uai
from tests.io.comparing import assert_same
from tests.io.samples import TABLES, UAI

MARKOV = "MARKOV\n3\n2 3 2\n3\n2 1 0\n0\n2 1 0\n6 1 2 3 4 5 6\n1 10\n6 1 1 1 1 1 0\n"


@pytest.fixture
def net(read):
    return read(UAI, "n.uai")


@pytest.mark.parametrize(
    "content",
    [UAI, UAI.lower().strip(), UAI.replace("\n", " "), UAI.replace("\n", " # 1 2\r\n").encode("utf-16")],
)
def test_conditional_tables_give_a_bayes_net(read, content):
    states = {"0": ["0", "1"], "1": ["0", "1", "2"], "2": ["0", "1"]}
    tables = dict(zip(states, TABLES.values(), strict=True))
    assert_same(
        read(content, "n.uai"), jpgm.BayesNet.from_tables(states, {"1": ["0"], "2": ["1", "0"]}, tables)
    )


def test_the_last_variable_of_a_scope_varies_fastest(read):
    field = read(gzip.compress(MARKOV.encode()), "N.UAI.GZ")
    assert [scope for scope, _ in field.factors] == [("1", "0"), (), ("1", "0")]
    assert_allclose(field.marginals()["1"], np.array([1 + 2, 3 + 4, 5]) / 15, rtol=1e-5)
    assert_allclose(field.log_partition(), math.log(15 * 10 * 2), rtol=1e-5)


@pytest.mark.parametrize(
    ("content", "mass"),
    [
        (UAI.replace("BAYES", "MARKOV"), 1),
        (UAI.replace("0.25 0.75", "0.25 0"), 0.25),
        ("BAYES 1 3 1 1 0 3 0.333 0.333 0.333", 0.999),
        ("BAYES 2 2 2 2 1 0 1 0 2 0.5 0.5 2 0.2 0.8", 1),
        ("BAYES 2 2 2 2 2 0 1 2 1 0 4 1 0 0 1 4 1 0 0 1", 2),
    ],
)
def test_other_tables_keep_their_mass(read, content, mass):
    field = read(content, "n.uai")
    assert isinstance(field, jpgm.MarkovNet)
    assert_allclose(np.exp(field.log_partition()), mass, rtol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("BAYES", "<html>", "line 1: expected MARKOV or BAYES, found '<html>'"),
        ("2 3 2", "2 0 2", r"line 3: expected the number of states of variable 1 \(at least 1\)"),
        ("2 3 2", "2 3000000000 2", "line 3: variable 1 has 3,000,000,000 states"),
        ("2 0 1\n", "2 0 3\n", r"line 6: expected a variable of factor 1 \(from 0 to 2\), found '3'"),
        ("2 0 1\n", "2 1 1\n", "line 6: factor 1 .* lists a variable twice"),
        ("6 0.5", "5 0.5", r"line 10: expected the size of the table of factor 1 \(variables 0, 1\) \(6\)"),
        ("0.3", "0,3", "line 10: expected a number in the table of factor 1 .*, found '0,3'"),
        ("0.3", "nan", "line 10: expected a number"),
        ("0.3", "\n-0.3", "line 11: the table of factor 1 .* holds -0.3, which is negative"),
        ("0.3", "1e400", "line 10: .* beyond the range of float64"),
        ("0.3", "1e-400", "line 10: .* beyond the range of float64"),
        ("0.25 0.75", "0 0", "line 9: .* is all zeros"),
        ("0 1 0 1\n", "0 1 0 1\n1\n", "line 12: expected the end of the file"),
    ],
)
def test_mistakes_name_the_file_line_and_variable(read, old, new, message):
    with pytest.raises(jpgm.JpgmError, match=rf"n\.uai, {message}"):
        read(UAI.replace(old, new), "n.uai")


def test_a_file_cut_short_never_gives_part_of_a_network(read):
    for end in range(len(UAI) - 1):
        with pytest.raises(jpgm.JpgmError, match=r"n\.uai, line \d+"):
            read(UAI[:end], "n.uai")


def test_an_absurd_table_is_refused(read):
    with pytest.raises(jpgm.TooLargeError, match=r"line 2: the table of factor 0 .* would hold"):
        read(f"MARKOV 50 {'2 ' * 50} 1\n50 {' '.join(map(str, range(50)))}\n{2**50} 1", "n.uai")


@pytest.mark.parametrize(
    "content",
    [
        UAI.replace("0.25 0.75", "1e-60 1"),
        MARKOV.replace("1 2 3 4 5 6", "1e-60 0.1 3 4 5 6"),
        MARKOV.replace("1 2 3 4 5 6", "1e-60 2e-60 3.25e-59 0 5e-61 1e-60").replace("1 10", "1 1.7e308"),
    ],
)
def test_read_then_write_gives_the_same_numbers(read, tmp_path, content):
    jpgm.save(read(content, "n.uai"), tmp_path / "copy.uai")
    (header, *numbers), expected = (tmp_path / "copy.uai").read_text().split(), content.split()
    assert (header, list(map(float, numbers))) == (expected[0], list(map(float, expected[1:])))


@pytest.mark.parametrize("energy", [-800.0, 800.0])
def test_potentials_beyond_float64_are_not_written(tmp_path, energy):
    field = jpgm.MarkovNet.from_energies({"a": ["x", "y"]}, [((), 1.0), (("a",), [0, energy])])
    with pytest.raises(jpgm.JpgmError, match=r"factor over \(a\) holds exp\(-?800\)"):
        jpgm.save(field, tmp_path / "n.uai")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("0", [-1, -1, -1]),
        ("1\n0\n", [-1, -1, -1]),
        ("2 1 2 0 1", [1, 2, -1]),
        ("2\r\n1 2\r\n0 1\r\n\r\n", [1, 2, -1]),
        ("1\n2 1 2 0 1", [1, 2, -1]),
        ("1 2 1 2 0 1", [1, 2, -1]),
        ("3\n1 1 2\n0\n2 2 0 0 1\n", [[-1, 2, -1], [-1, -1, -1], [1, -1, 0]]),
        ("2 0 1 1 0", [1, 0, -1]),
        ("2\n0 1\n1 0", [1, 0, -1]),
        ("2\n0\n1 1 0", [[-1, -1, -1], [-1, 0, -1]]),
    ],
)
def test_layouts_of_evidence(net, written, content, ids):
    assert uai.read_evidence(written(content, "e"), net).tolist() == ids


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: expected a count"),
        ("2 0\n1 1 0", "ambiguous"),
        ("2\n1 0 1\n1", "ambiguous, or it is cut short"),
        ("1 0", "ambiguous, or it is cut short"),
        ("2 1 2 0", "cut short"),
        ("999999999999 0", "cut short"),
        ("1\n3 0", r"line 2: expected a variable \(from 0 to 2\)"),
        ("1 0 2", r"expected a state of variable 0 \(from 0 to 1\)"),
        ("2 1 0 1 2", "variable 1 is given as both 0 and 2"),
    ],
)
def test_mistakes_in_evidence(net, written, content, message):
    with pytest.raises(jpgm.JpgmError, match=rf"n\.evid.*{message}"):
        uai.read_evidence(written(content, "n.evid"), net)


@pytest.mark.parametrize(
    ("layout", "text"), [(None, "2 0 1 2 0\n"), (2008, "2\n0 1\n2 0\n"), (2010, "1\n2 0 1 2 0\n")]
)
def test_writing_evidence(net, tmp_path, layout, text):
    uai.write_evidence({"2": "0", "0": "1"}, tmp_path / "e", net, layout=layout)
    assert (tmp_path / "e").read_text() == text


def test_every_pair_of_cases_reads_back(net, tmp_path):
    cases = np.argwhere(np.ones((3, 4, 3))) - 1
    for pair in np.argwhere(np.ones((len(cases), 5))):
        uai.write_evidence(cases[pair], tmp_path / "e", net)
        assert_array_equal(uai.read_evidence(tmp_path / "e", net), cases[pair])


def test_results_of_one_case(net, tmp_path):
    path, evidence = tmp_path / "result", {"0": "1"}
    uai.write_marginals(net.marginals(evidence), path, net)
    task, *numbers = path.read_text().split()
    assert task == "MAR"
    assert_allclose(np.float64(numbers), [3, 2, 0, 1, 3, 0.1, 0.2, 0.7, 2, 0.3, 0.7], atol=1e-6)
    uai.write_mode(net.mode(evidence), path, net)
    assert path.read_text() == "MAP\n3 1 2 1\n"
    uai.write_log_partition(math.log(100), path)
    assert path.read_text() == "PR\n2.0\n"
    uai.write_log_partition(-math.inf, path)
    assert uai.read_log_partition(path) == -math.inf


def test_results_of_a_batch_read_back(net, tmp_path):
    path, rows = tmp_path / "result.gz", np.array([[0, -1, -1], [-1, -1, 1]])
    uai.write_marginals(net.marginals(rows), path, net)
    assert_array_equal(uai.read_marginals(path, net)["1"], net.marginals(rows)["1"])
    uai.write_mode(net.mode(rows), path, net)
    assert_array_equal(uai.read_mode(path, net), net.mode(rows))
    uai.write_log_partition(net.log_prob(rows), path)
    assert_allclose(uai.read_log_partition(path), net.log_prob(rows))


def test_a_grid_has_its_own_shape_of_case(tmp_path):
    grid = jpgm.MarkovNet.ising_grid(0.7, np.arange(6).reshape(2, 3) / 5)
    case = np.array([[-1, 1, -1], [0, -1, -1]])
    uai.write_evidence(case, tmp_path / "e", grid)
    assert (tmp_path / "e").read_text() == "2 1 1 3 0\n"
    assert_array_equal(uai.read_evidence(tmp_path / "e", grid), case)
    jpgm.save(grid, tmp_path / "grid.uai")
    assert_allclose(
        jpgm.load(tmp_path / "grid.uai").log_partition(case.ravel()), grid.log_partition(case), rtol=1e-5
    )


def test_the_last_answer_of_a_solver_counts(net, written):
    assert uai.read_mode(written("MPE\n3 0 0 0\n-BEGIN-\n1\n3 1 2 0\n", "r"), net).tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("reader", "content", "message"),
    [
        (uai.read_mode, "PR\n-1.5", "line 1: expected MAP or MPE"),
        (uai.read_mode, "MAP\n2 0 0", r"line 2: expected the network's number of variables \(3\)"),
        (uai.read_mode, "MAP\n3 0 3 0", "line 2: expected a state of variable 1"),
        (uai.read_marginals, "MAR\n3 2 1 0 2 1 0 3 1 0 0", r"number of states of variable 1 \(3\)"),
        (uai.read_marginals, "MAR\n3 2 1 0 3 1 0 0 2 0.5 0.6", "variable 2 sums to 1.1"),
        (uai.read_marginals, "MAR\n3 2 1 0 3 1 0", "cut short"),
        (lambda path, net: uai.read_log_partition(path), "PR\nnan", "expected a base-10 logarithm"),
    ],
)
def test_mistakes_in_results(net, written, reader, content, message):
    with pytest.raises(jpgm.JpgmError, match=message):
        reader(written(content, "r"), net)


def test_partial_answers_are_not_written(net, tmp_path):
    with pytest.raises(jpgm.JpgmError, match="for all variables"):
        uai.write_marginals(net.marginals(variables=["1"]), tmp_path / "r", net)
    with pytest.raises(jpgm.JpgmError, match="case 0 has no complete answer"):
        uai.write_mode({"0": "1"}, tmp_path / "r", net)
    with pytest.raises(jpgm.JpgmError, match="case 1 has no complete answer"):
        uai.write_log_partition([0, np.nan], tmp_path / "r")
    with pytest.raises(jpgm.JpgmError, match="holds one case, not 2"):
        uai.write_evidence(np.zeros((2, 3), int), tmp_path / "r", net, layout=2014)


@pytest.mark.parametrize(("name", "log10_mass"), [("Promedus_24", -5.86181), ("Grids_12", 303.086)])
def test_published_answers(data_folder, name, log10_mass):
    path = data_folder / "uai" / f"{name}.uai"
    field = jpgm.load(path)
    evidence = uai.read_evidence(f"{path}.evid", field)
    assert_allclose(
        field.marginals(evidence).array, uai.read_marginals(f"{path}.MAR", field).array, atol=1e-4
    )
    assert_allclose(uai.read_log_partition(f"{path}.PR"), log10_mass * math.log(10))
    assert_allclose(field.log_partition(evidence), log10_mass * math.log(10), rtol=1e-5)


def test_older_files(data_folder):
    folder = data_folder / "uai"
    field = jpgm.load(folder / "older/pedigree1.uai")
    evidence = uai.read_evidence(folder / "older/pedigree1.evid", field)
    assert_allclose(field.log_partition(evidence) / math.log(10), -17.932053, rtol=1e-6)
    pedigree = jpgm.load(folder / "Pedigree_11.uai")
    assert_array_equal(
        uai.read_evidence(folder / "older/Family2Dominant.1.5loci.uai.evid", pedigree),
        uai.read_evidence(folder / "Pedigree_11.uai.evid", pedigree),
        strict=True,
    )
