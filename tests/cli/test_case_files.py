import csv
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jpgm

CLEAN = "id,sprinkler,grass\n007,,wet\nb,on,wet\nc,,\n"


@pytest.fixture
def answer(run):
    def answer(content, *options, network="sprinkler"):
        Path("cases.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return run("query", network, "--evidence", "cases.csv", *options)

    return answer


def table(text):
    return pd.read_csv(io.StringIO(text), dtype={"id": str}, skip_blank_lines=False)


def test_cases_are_answered_in_order_with_their_ids(answer):
    assert answer(CLEAN, "--output", "out.csv", "--target", "rain") == (0, "", "")
    result = table(Path("out.csv").read_text())
    assert list(result) == ["id", "rain=yes", "rain=no", "log_prob"]
    assert list(result["id"]) == ["007", "b", "c"]
    assert_allclose(result["rain=yes"], [0.357688, 0.006828, 0.2], atol=1e-6)
    assert_allclose(np.exp(result["log_prob"]), [0.44838, 0.28998, 1], atol=1e-5)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("wet", "WET").replace("grass", "Grass"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("wet", '"wet"').rstrip(),
        "Garden, by grass\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Gärten;;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_files_as_spreadsheets_save_them(answer, content):
    assert answer(content)[:2] == answer(CLEAN)[:2]


@pytest.mark.parametrize(
    ("label", "encoding"), [("kräftig雨", "utf-8"), ("éé", "utf-8"), ("Zoë§§§", "cp1252")]
)
def test_short_files_keep_their_accents(answer, label, encoding):
    assert (
        table(answer(f"id,rain\n{label},no\n".encode(encoding), "--encoding", encoding).out)["id"][0] == label
    )


def test_states_stay_the_strings_they_are(answer):
    states = ["None", "NA", "TRUE", "01", "1.0", "1", "nan"]
    jpgm.save(jpgm.BayesNet.from_tables({"a": states}, {}, {"a": np.full(7, 1 / 7)}), "net.bif")
    assert_allclose(table(answer("\n".join(["a", *states]), network="net.bif").out).iloc[:, :7], np.eye(7))


def test_letter_case_that_matters_is_not_guessed(answer):
    jpgm.save(
        jpgm.BayesNet.from_tables({"gene": ["AA", "Aa", "aa"]}, {}, {"gene": [0.25, 0.5, 0.25]}), "net.bif"
    )
    assert table(answer("gene\nAa\n", network="net.bif").out)["gene=Aa"][0] == 1
    assert "could be any of AA, Aa, aa" in answer("gene\naA\n", network="net.bif").err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("grass", "gras"), "row 1: there is no variable 'gras'; did you mean 'grass'?"),
        ("Title\ngras;rian\nwet;no\n", "row 2: there is no variable 'gras'; did you mean 'grass'?"),
        (CLEAN.replace("on,wet", "on,wte"), "row 3: grass has no state 'wte'; did you mean 'wet'?"),
        (CLEAN.replace("on,wet", "NA,wet"), "row 3: sprinkler has no state 'NA'"),
        (CLEAN.replace("on,wet", "wet"), "row 3: it has 2 cells, but the header has 3"),
        (CLEAN.replace("on,wet", "on,wet,no"), "row 3: 'no' is in a column that has no heading"),
        (CLEAN.replace("sprinkler", "GRASS"), "two columns for grass"),
        ('grass,id\nwet,"a\ndry,b\n', "quotation mark"),
        ("\n\n", "the file is empty"),
    ],
)
def test_mistakes_name_the_row_and_leave_the_output_alone(answer, content, message):
    Path("out.csv").write_text("precious")
    outcome = answer(content, "--output", "out.csv")
    assert outcome.status == 1
    assert message in outcome.err
    assert Path("out.csv").read_text() == "precious"
    assert sorted(file.name for file in Path().iterdir()) == ["cases.csv", "out.csv"]


def test_the_input_is_never_overwritten(answer):
    assert answer(CLEAN, "--output", "./cases.csv").status == 1
    assert Path("cases.csv").read_text() == CLEAN


def test_an_impossible_row_is_blank_and_named(answer):
    outcome = answer("rain,sprinkler,grass\n\nno,off,wet\nyes,,\n")
    assert outcome.status == 0
    assert "impossible in row 3" in outcome.err
    assert_allclose(table(outcome.out)["rain=yes"], [np.nan, 1])


def test_nothing_becomes_a_formula(answer):
    jpgm.save(jpgm.BayesNet.from_tables({"=a": ["x", "y"]}, {}, {"=a": [0.5, 0.5]}), "net.bif")
    outcome = answer("@case,=a\n=1+1,x\n-2+3,x\n-5,y\n", "--id", "@case", network="net.bif")
    rows = list(csv.reader(io.StringIO(outcome.out)))
    assert rows[0][:2] == ["'@case", "'=a=x"]
    assert [row[0] for row in rows[1:]] == ["'=1+1", "'-2+3", "-5"]


def test_a_long_file_with_pandas_row_labels(answer):
    cases = pd.DataFrame({"grass": ["wet", None, None] * 30_000})
    result = table(answer(cases.to_csv(), "--target", "rain").out)
    assert list(result.iloc[:, 0]) == list(range(90_000))
    assert_allclose(result["rain=yes"], [0.357688, 0.2, 0.2] * 30_000, atol=1e-6)


def test_sampled_rows_carry_their_errors(answer):
    result = table(answer(CLEAN, "--method", "weighting", "--target", "rain").out)
    assert (abs(result["rain=yes"] - [0.357688, 0.006828, 0.2]) < 4 * result["stderr(rain=yes)"]).all()
    assert list(result["converged"]) == [1, 1, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("grass\nwet\ndry\nsprinkler,grass\non,wet\n", "row 1: it looks like a header"),
        ("lawn\nwet\n\nsprinkler,grass\non,wet\n", "row 1: it looks like a header"),
        ('id,grass\n"big,wet\nb,dry\n"c d",dry\n', "row 2: .* is a quotation mark left open"),
    ],
)
def test_cases_are_never_dropped_or_merged(answer, content, message):
    status, out, err = answer(content)
    assert (status, out) == (1, "")
    assert re.search(message, err)


def test_an_id_may_span_lines(answer):
    assert list(table(answer('id,grass\n"two\nlines",wet\nb,dry\n').out)["id"]) == ["two\nlines", "b"]


@pytest.mark.parametrize(
    "content", ["grass\nwet\n\nwet\n\n", 'grass\nwet\n""\nwet\n', "rain,grass\n,wet\n,\n\n,wet\n"]
)
def test_an_empty_row_that_could_be_a_case_is_skipped_and_reported(answer, content):
    outcome = answer(content)
    assert_allclose(table(outcome.out)["rain=yes"], [0.357688, 0.357688], atol=1e-6)
    assert "skipped the empty row 3;" in outcome.err


def test_an_empty_row_among_ids_is_skipped_and_an_empty_line_at_the_end_is_none(answer):
    assert "skipped the empty row 5;" in answer(CLEAN + ",,\n").err
    assert answer("grass\nwet\ndry\n\n").err == ""


@pytest.mark.parametrize("heading", ["John Calls", "john.calls", "JohnCalls", "JOHN-CALLS"])
def test_headings_match_loosely_and_remarks_are_carried(answer, heading):
    outcome = answer(f'{heading},Remarks,earthquake\nyes,"late, again",no\n', network="burglar")
    result = table(outcome.out)
    assert result["Remarks"][0] == "late, again"
    assert_allclose(result["burglary=yes"], 0.016438, atol=1e-6)
    assert "are copied to the output: Remarks." in outcome.err


def test_every_column_that_may_be_a_variable_is_named_at_once(answer):
    status, out, err = answer("jon_calls,alarm,Remarks,MC,earthquake felt\n,yes,ok,no,1\n", network="burglar")
    assert (status, out) == (1, "")
    assert "'jon_calls'; did you mean 'john_calls'?" in err
    assert "'MC', but its cells are states of" in err
    assert "'earthquake felt'; did you mean 'earthquake'?" in err
    assert "Remarks" not in err


def test_evidence_far_down_an_unknown_column_is_noticed(answer):
    assert "its cells are states of grass" in answer("rain,lawn\n" + "no,\n" * 3000 + "no,wet\n").err


def test_a_carried_column_cannot_pass_for_a_result(answer):
    assert "two columns named 'log_prob'" in answer("grass,log_prob\nwet,-1\n").err


def test_the_extension_of_the_output_is_honoured_or_refused(answer):
    answer(CLEAN, "-o", "out.tsv.gz")
    assert pd.read_csv("out.tsv.gz", sep="\t", dtype={"id": str}).equals(table(answer(CLEAN).out))
    for name in ("out.xlsx", "out.json", "out.parquet.gz"):
        assert "jpgm writes tables as" in answer(CLEAN, "-o", name).err
        assert not Path(name).exists()


def test_rows_that_did_not_converge_are_named(answer):
    outcome = answer("grass\nwet\n", "--method", "weighting", "--samples", "20")
    assert "did not converge in row 2" in outcome.err
