"""Exact marginals beside approximate ones."""

import collections
import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, PRNGKeyArray

from jpgm.core.checks import check_key
from jpgm.core.errors import ImpossibleEvidenceError, JpgmError, TooLargeError, listing
from jpgm.data.results import Marginals, SampledMarginals
from jpgm.inference.evidence import UNOBSERVED
from jpgm.interop.comparison import Comparison, Score, TopicComparison
from jpgm.interop.unrolling import to_network
from jpgm.models.networks.bayes_net import BayesNet
from jpgm.models.networks.cases import parse_cases
from jpgm.models.networks.methods.beliefs import Beliefs
from jpgm.models.networks.methods.settings import (
    BeliefPropagation,
    ForwardSampling,
    Gibbs,
    JunctionTree,
    LikelihoodWeighting,
    Method,
    Sampler,
)
from jpgm.models.networks.network import Network
from jpgm.models.topics.lda import LDA

# The exact values are themselves rounded to float32.
_ROUNDING = 1e-5
_EXACT = "exact"
_FEWEST_SAMPLES = 100

Outcome = tuple[Marginals | JpgmError, float]


def compare(
    model: Any,
    x: Any = None,
    *,
    key: PRNGKeyArray,
    methods: Sequence[Method] | Mapping[str, Method] | None = None,
    variables: Sequence[str] | None = None,
) -> Comparison:
    """Run the junction tree and each of `methods` on one case, and score them against it.

    A dict of methods gives them labels. A method that cannot answer gets a note, not an error.
    Any other model is first unrolled on `x` by `to_network`, except LDA: an `LDA` and a tiny corpus,
    or a `TopicKernel`, gives the probability that two tokens share a topic, with the topics unknown.
    """
    if isinstance(model, LDA) or hasattr(model, "eta"):
        return _compare_topics(
            model, x, check_key(key), _label([Gibbs()] if methods is None else methods), variables
        )
    net, x = (model, x) if isinstance(model, Network) else (to_network(model, x), None)
    cases = parse_cases(net.structure.variables, x)
    if cases.batch_shape:
        raise JpgmError("evidence: compare takes one case, not a batch.")
    key, labelled, runs = (
        check_key(key),
        _label(default_methods(net) if methods is None else methods),
        itertools.count(),
    )

    def run(method: Method) -> Outcome:
        its_key = jax.random.fold_in(key, next(runs))
        return _timed(functools.partial(net.marginals, x, variables=variables, method=method, key=its_key))

    exact, cold = run(JunctionTree())
    if isinstance(exact, JpgmError):
        raise exact
    unobserved = (
        cases.evidence.states[0, list(net.structure.variables.positions(list(exact), "variables"))]
        == UNOBSERVED
    )
    score = functools.partial(_score, exact, np.repeat(unobserved, exact.variables.sizes))
    outcome = run(JunctionTree())
    comparison = Comparison(exact, {}, [score(_EXACT, JunctionTree(), outcome, cold - outcome[1])], [], {})
    return _add_methods(comparison, labelled, run, score)


def _compare_topics(
    model: Any, x: Any, key: PRNGKeyArray, labelled: dict[str, Method], variables: Sequence[str] | None
) -> Comparison:
    # NumPyro is slow to import, and exact queries never need it.
    from jpgm.interop.shared_topics import SharedTopics, as_kernel

    if variables is not None:
        raise JpgmError("variables: for LDA, compare always lists every kind of pair of tokens.")
    question, runs = SharedTopics(as_kernel(model, x)), itertools.count()
    start = time.perf_counter()
    exact, log_evidence = question.enumerate()
    score = functools.partial(_score, exact, np.ones(len(exact.array), bool))
    first = score(_EXACT, JunctionTree(), (exact, time.perf_counter() - start), 0.0)

    def run(method: Method) -> Outcome:
        return _timed(functools.partial(question.sample, method, jax.random.fold_in(key, next(runs))))

    return _add_methods(TopicComparison(exact, {}, [first], [], {}, log_evidence), labelled, run, score)


def _add_methods(
    comparison: Comparison,
    labelled: dict[str, Method],
    run: Callable[[Method], Outcome],
    score: Callable[..., Score],
) -> Comparison:
    for label, method in labelled.items():
        # The first of two equal, tiny runs is slower by the time it takes to plan and compile.
        compile_seconds = run(_resized(method, 1))[1] - run(_resized(method, 1))[1]
        result, _ = outcome = run(method)
        final = score(label, method, outcome, compile_seconds)
        comparison.scores.append(final)
        if note := _note(result):
            comparison.notes[label] = note
        if not isinstance(result, JpgmError):
            comparison.results[label] = result
        if isinstance(result, SampledMarginals):
            smaller = [
                _resized(method, n)
                for n in (final.samples // 4**k for k in (4, 3, 2, 1))
                if n >= _FEWEST_SAMPLES
            ]
            comparison.curve.extend([*(score(label, less, run(less), 0.0) for less in smaller), final])
    return comparison


def default_methods(net: Network, num_samples: int | None = None) -> list[Method]:
    samplers = [ForwardSampling, LikelihoodWeighting, Gibbs] if isinstance(net, BayesNet) else [Gibbs]
    return [
        *(sampler(num_samples) if num_samples else sampler() for sampler in samplers),
        BeliefPropagation(),
    ]


def _label(methods: Sequence[Method] | Mapping[str, Method]) -> dict[str, Method]:
    listed = list(methods.values()) if isinstance(methods, Mapping) else methods
    if not isinstance(listed, list | tuple) or not all(isinstance(method, Method) for method in listed):
        raise JpgmError(f"methods: expected a list or dict of methods such as jpgm.Gibbs(), got {methods!r}.")
    if isinstance(methods, Mapping):
        return {str(label): method for label, method in methods.items()}
    seen: collections.Counter[str] = collections.Counter()
    labelled = {}
    for method in listed:
        name = type(method).__name__
        seen[name] += 1
        labelled[name if seen[name] == 1 else f"{name} {seen[name]}"] = method
    return labelled


def _resized(method: Method, num_samples: int) -> Method:
    if isinstance(method, Gibbs) and num_samples == 1:
        return dataclasses.replace(method, num_samples=1, num_warmup=0)
    return dataclasses.replace(method, num_samples=num_samples) if isinstance(method, Sampler) else method


def _timed(query: Callable[[], Marginals]) -> Outcome:
    start = time.perf_counter()
    result: Marginals | JpgmError
    try:
        result = jax.block_until_ready(query())
    except (ImpossibleEvidenceError, TooLargeError) as error:
        result = error
    return result, time.perf_counter() - start


def _score(
    exact: Marginals,
    scored: Bool[np.ndarray, " state"],
    label: str,
    method: Method,
    outcome: Outcome,
    compile_seconds: float,
) -> Score:
    result, seconds = outcome
    timing = (seconds, max(compile_seconds, 0.0))
    if isinstance(result, JpgmError):
        return Score(
            label, getattr(method, "num_samples", 0) or 0, math.nan, math.nan, math.nan, False, *timing
        )
    scored = scored if scored.any() else ~scored
    error = np.abs(np.asarray(result.array, np.float64) - np.asarray(exact.array))[scored]
    if not isinstance(result, SampledMarginals):
        converged = bool(getattr(result, "converged", True))
        return Score(label, 0, float(error.max()), float(error.mean()), math.nan, converged, *timing)
    coverage = float(np.mean(error <= 1.96 * np.asarray(result.stderr.array)[scored] + _ROUNDING))
    return Score(
        label,
        int(result.num_samples),
        float(error.max()),
        float(error.mean()),
        coverage,
        bool(result.converged),
        *timing,
    )


def _note(result: Marginals | JpgmError) -> str:
    if isinstance(result, JpgmError):
        return str(result)
    if not isinstance(result, SampledMarginals):
        return result.summary() if isinstance(result, Beliefs) else ""
    if result.block_sizes:
        return f"blocks of {listing(result.block_sizes)} variables"
    return (
        f"kept {result.num_kept:,} of {result.num_samples:,} draws"
        if result.num_kept < result.num_samples
        else ""
    )
