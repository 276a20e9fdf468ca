import re

import pytest

import jpgm


def test_query_prints_marginals(run):
    outcome = run("query", "sprinkler", "-e", "Grass = WET", "--target", "rain")
    assert outcome.status == 0
    assert re.search(r"rain +yes +0\.357688", outcome.out)
    assert "log P(evidence) = -0.80211" in outcome.out
    assert "sprinkler" not in outcome.out


def test_query_can_sample(run):
    outcome = run("query", "sprinkler", "--method", "weighting", "--samples", "50")
    assert "stderr" in outcome.out
    assert "NOT converged: kept 50 of 50" in outcome.out


def test_names_may_hold_an_equals_sign(run):
    jpgm.save(jpgm.BayesNet.from_tables({"a=b": ["<7", ">=7"]}, {}, {"a=b": [0.5, 0.5]}), "net.bif")
    assert re.search(r">=7 +1\.000000", run("query", "net.bif", "-e", "a=b=>=7").out)


@pytest.mark.slow
def test_compare_shows_every_method(run):
    outcome = run("compare", "sprinkler", "-e", "grass=wet", "--samples", "2000")
    assert re.search(
        r"exact +ForwardSampling +LikelihoodWeighting +Gibbs +BeliefPropagation\nrain +yes +0\.357688",
        outcome.out,
    )


def test_info(run):
    outcome = run("info", "burglar")
    assert re.search(r"alarm +yes, no +burglary, earthquake", outcome.out)
    assert "5 variables, 4 arcs, 20 table entries" in outcome.out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("query sprinkle", "did you mean 'sprinkler'"),
        ("info missing.bif", "missing.bif: cannot read it"),
        ("query sprinkler -e gras=wet", "did you mean 'grass'"),
        ("compare sprinkler -e grass=wte", "did you mean 'wet'"),
        ("query sprinkler -e grass", "expected VARIABLE=STATE"),
        ("query sprinkler -e grass=wet -e grass=dry", "both wet and dry"),
        ("query sprinkler -e grass=wet -e rain=no -e sprinkler=off", "probability zero"),
        ("query sprinkler --target rian", "did you mean 'rain'"),
        ("query sprinkler --output nowhere/out.csv", "cannot write it"),
        ("query sprinkler --evidense x", "--evidence"),
        ("query", "NETWORK"),
    ],
)
def test_errors_are_one_line(run, command, message):
    outcome = run(*command.split())
    assert outcome.status != 0
    assert message in outcome.err
    assert outcome.err.count("\n") == 1
    assert not outcome.out
