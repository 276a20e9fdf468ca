import gzip

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jpgm
from tests.io.comparing import assert_same

CLEAN = """network n {
}
variable a {
  type discrete [ 2 ] { x, y };
}
variable b {
  type discrete [ 3 ] { u, v, w };
}
probability ( a ) {
  table 0.00001, 0.99999;
}
probability ( b | a ) {
  (x) 0.5, 0.25, 0.25;
  (y) 0.1, 0.2, 0.7;
}
"""
FIRST, SECOND = "  (x) 0.5, 0.25, 0.25;\n", "  (y) 0.1, 0.2, 0.7;\n"
SIZES = {"cancer": 5, "earthquake": 5, "asia": 8, "sachs": 11, "child": 20, "insurance": 27, "water": 32}
SIZES |= {"mildew": 35, "alarm": 37, "barley": 48, "hailfinder": 56, "hepar2": 70, "win95pts": 76}
SIZES |= {"pathfinder": 109, "munin1": 186, "andes": 223, "diabetes": 413, "pigs": 441, "link": 724}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(FIRST + SECOND, SECOND + FIRST),
        CLEAN.replace("(x)", "default"),
        CLEAN.replace(FIRST + SECOND, "table 0.5 0.1 0.25 0.2 0.25 0.7;"),
        CLEAN.replace(" ", "/* 0.3; } */").replace("\n", "// (y) 1;\n"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("utf-16"),
        CLEAN.replace("0.00001", "1e-05").replace("0.5", ".5"),
        CLEAN.replace("variable", "VARIABLE").replace("table", "Table"),
        CLEAN.replace("\n}", '\n property "note = a; b }" ;\n}'),
        CLEAN.replace(FIRST, "  default 0.2, 0.2, 0.6;\n  property no semicolon\n" + FIRST),
        CLEAN.replace(FIRST, "  property range = {1,2} /* a; b */ ;\n" + FIRST),
        CLEAN.replace("\n", " "),
        CLEAN[CLEAN.index("probability") :] + CLEAN[: CLEAN.index("probability")],
    ],
)
def test_spellings_of_one_network(read, content):
    assert_same(read(content), read(CLEAN))


@pytest.mark.parametrize("name", ["table", "variable_1", "variable", "probability", "property", "default"])
def test_keywords_can_be_names(read, name):
    net = read(CLEAN.replace(" a ", f" {name} ").replace("x", name))
    assert net.states[name] == (name, "y")
    assert_array_equal(net.log_entries, read(CLEAN).log_entries)


def test_a_rounded_row_is_renormalised(read):
    assert_allclose(
        read(CLEAN.replace("0.1, 0.2, 0.7", "0.333, 0.333, 0.333")).tables["b"][1], 1 / 3, rtol=1e-6
    )


@pytest.mark.parametrize(
    "row", ["0.9999, 0.0001, 0.0001, 0.0001", "1, 0.001, 0.001, 0.001", "0.166, 0.166, 0.166, 0.499"]
)
def test_rows_with_raised_zeros_or_cut_digits_are_renormalised(read, row):
    net = read(f"variable a {{ type discrete [4] {{ p, q, r, s }}; }} probability (a) {{ table {row}; }}")
    numbers = np.array(row.split(","), float)
    assert_allclose(net.tables["a"], numbers / numbers.sum(), rtol=1e-6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.00001, 0.99999", "0.5, 0.6"), "line 10: the table of a sums to 1.1"),
        (CLEAN.replace(SECOND, SECOND + FIRST), "line 15: the row of b for a=x was already given on line 13"),
        (CLEAN.replace(SECOND, ""), "line 12: the row of b for a=y is missing"),
        (CLEAN.replace("(y)", "(Y)"), "line 14: in the table of b, a has no state 'Y'; did you mean 'y'"),
        (CLEAN.replace("0.2, 0.7", "0.9"), "line 14: b needs 3 numbers here, but has 2"),
        (CLEAN.replace("0.7", "0..7"), "line 14: expected a number"),
        (CLEAN.replace("[ 3 ]", "[ 4 ]"), "line 7: b is declared with 4 states but lists 3"),
        (CLEAN.replace("| a", "| c"), "line 12: in the table of b, there is no variable 'c'"),
        (CLEAN.replace("( a )", "( a | b )"), "cycle"),
        (CLEAN + CLEAN, "line 18: a is declared twice"),
        (CLEAN.replace("network", "/* network"), "line 1: expected a BIF block"),
        ("", "line 1: expected a BIF block.*the end of the file"),
        ("\n<!DOCTYPE html>\n<html></html>", "line 2: expected a BIF block.*DOCTYPE"),
    ],
)
def test_mistakes_name_the_file_and_line(read, content, message):
    with pytest.raises(jpgm.JpgmError, match=rf"net\.bif.*{message}"):
        read(content)


def test_a_file_cut_short_never_gives_part_of_a_network(read):
    for length in range(len(CLEAN) - 1):
        with pytest.raises(jpgm.JpgmError, match=r"net\.bif, line \d+"):
            read(CLEAN[:length])
    with pytest.raises(jpgm.JpgmError, match="cannot read it"):
        read(gzip.compress(CLEAN.encode())[:-20], "net.bif.gz")


def test_a_default_row_cannot_ask_for_endless_memory(read):
    names = [f"v{i}" for i in range(40)]
    text = "".join(f"variable {name} {{ type discrete [2] {{ a, b }}; }}" for name in names)
    text += "".join(
        f"probability ({name} | {' '.join(names[:i])}) {{ default 0.5 0.5; }}" for i, name in enumerate(names)
    )
    with pytest.raises(jpgm.TooLargeError, match="line 1: the table of v26 would hold 134,217,728"):
        read(text)


@pytest.mark.parametrize("file", ["net.bif", "NET.BIF.GZ"])
def test_write_then_read(tmp_path, file):
    states = {"z z": ["1", "0", 'say "a, b"'], "größe": ["a//b", ">=7.5"], "table": ["{", " 雨 "]}
    tables = {
        "z z": [1e-60, 0.1, 0.9],
        "größe": [0, 1],
        "table": np.random.default_rng(0).dirichlet([1, 1], (2, 3)),
    }
    net = jpgm.BayesNet.from_tables(states, {"table": ["größe", "z z"]}, tables)
    jpgm.save(net, tmp_path / file)
    assert_same(jpgm.load(tmp_path / file), net, rtol=3e-7)
    written = (tmp_path / file).read_bytes()
    assert b"table 1e-60, 0.1, 0.9;" in (gzip.decompress(written) if "GZ" in file else written)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    (tmp_path / "net.bif").write_text("precious")
    with pytest.raises(jpgm.JpgmError, match="line break"):
        jpgm.save(jpgm.BayesNet.from_tables({"a\nb": ["x"]}, {}, {"a\nb": [1]}), tmp_path / "net.bif")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("net.bif", "precious")]


@pytest.mark.parametrize("name", SIZES)
def test_published_networks_load_and_round_trip(published, tmp_path, name):
    net = published(name)
    assert len(net.variables) == SIZES[name]
    jpgm.save(net, tmp_path / "copy.bif")
    assert_same(jpgm.load(tmp_path / "copy.bif"), net, rtol=2e-6)


def test_dialects(networks_folder, published):
    def load(name):
        return jpgm.load(networks_folder / "dialects" / name)

    dog = load("dog-problem.bif").marginals()
    assert_allclose([dog["light_on"][0], dog["dog_out"][0]], [0.1325, 0.39583], atol=1e-6)
    assert_allclose(load("ASIA.BIF").marginals()["Dyspnea"], published("asia").marginals()["dysp"], atol=1e-6)
    assert_allclose(load("Water.bif").marginals().array, published("water").marginals().array, atol=1e-5)
    assert len(load("car-starts.bif").variables) == 18
    with pytest.raises(jpgm.JpgmError, match="line 504: N5 has a noisy-MAX table"):
        load("carpo.bif")
