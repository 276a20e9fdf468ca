import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jpgm
from tests.builders import binary_network, xor


@pytest.fixture(scope="module")
def comparison():
    return jpgm.compare(jpgm.example("sprinkler"), {"grass": "wet"}, key=jax.random.key(0))


@pytest.mark.slow
def test_scores_describe_the_results(comparison):
    frame = comparison.to_frame()
    assert list(frame.index) == [
        "exact",
        "ForwardSampling",
        "LikelihoodWeighting",
        "Gibbs",
        "BeliefPropagation",
    ]
    for label, result in comparison.results.items():
        error = np.abs(np.asarray(result.array[:4]) - [0.357688, 0.642312, 0.646728, 0.353272])
        assert_allclose(
            frame.loc[label, ["max_error", "mean_error"]].tolist(), [error.max(), error.mean()], atol=1e-6
        )
        coverage = np.mean(error <= 1.96 * result.stderr.array[:4]) if hasattr(result, "stderr") else np.nan
        assert_allclose(frame.loc[label, "coverage"], coverage)
    assert frame["converged"].all()


def test_error_falls_with_the_number_of_samples(comparison):
    curve = comparison.convergence
    assert curve.groupby("method")["samples"].is_monotonic_increasing.all()
    assert -0.8 < np.polyfit(np.log(curve["samples"]), np.log(curve["max_error"]), 1)[0] < -0.2


def test_it_prints(comparison):
    assert "largest error by number of samples" in repr(comparison)
    assert comparison._repr_html_().count("<tr>") == 6


def test_a_stuck_sampler_is_exposed_and_labels_stay_text(key):
    methods = {"<b>single</b>": jpgm.Gibbs(4000, blocks="single")}
    comparison = jpgm.compare(jpgm.BayesNet.from_tables(*xor()), {"c": "t"}, key=key, methods=methods)
    assert not comparison.scores[1].converged
    assert "<td>NO</td>" in comparison._repr_html_()
    assert "<b>" not in comparison._repr_html_()


def test_a_method_without_an_answer_gets_a_note(key):
    net = jpgm.BayesNet.from_tables(*binary_network({}, {"a": 1e-12, "b": 0.5}))
    comparison = jpgm.compare(
        net, {"a": "t"}, key=key, methods=[jpgm.ForwardSampling(1000), jpgm.VariableElimination()]
    )
    assert "kept 0 of 1,000" in repr(comparison)
    assert_allclose(comparison.to_frame()["max_error"], [0, np.nan, 0], atol=1e-6)


@pytest.mark.slow
def test_a_markov_network_gets_the_methods_that_suit_it(key):
    comparison = jpgm.compare(jpgm.MarkovNet.ising(-(1 - np.eye(4)), 0.3), key=key)
    assert list(comparison.results) == ["Gibbs", "BeliefPropagation"]
    assert comparison.notes["BeliefPropagation"].startswith("approximate, converged")
    stuck = jpgm.compare(
        jpgm.MarkovNet.ising(-(1 - np.eye(4)), 0.3), key=key, methods=[jpgm.BeliefPropagation(damping=0)]
    )
    assert not stuck.scores[1].converged


def test_a_model_of_sequences_is_unrolled(boxes, key):
    comparison = jpgm.compare(boxes, ["red", "white", "red"], key=key)
    assert_allclose(comparison.exact["0"], [0.188223, 0.322167, 0.489610], atol=1e-6)
    assert comparison.to_frame().loc["BeliefPropagation", "max_error"] < 1e-6


@pytest.mark.slow
def test_a_batch_is_scored_without_warnings_from_the_trial_runs(sprinkler, key):
    rows = np.array([[-1, -1, 0], [0, -1, -1]] * 4)
    comparison = jpgm.compare(sprinkler, rows, key=key, methods=[jpgm.ForwardSampling(2000)])
    errors = np.abs(np.asarray(comparison.results["ForwardSampling"].array) - sprinkler.marginals(rows).array)
    assert_allclose(comparison.scores[1].max_error, errors.max(), atol=1e-6)
    assert comparison.convergence["samples"].tolist() == [125, 500, 2000]


def test_impossible_evidence_raises(sprinkler, key):
    with pytest.raises(jpgm.ImpossibleEvidenceError):
        jpgm.compare(sprinkler, np.array([1, 1, 0]), key=key)
