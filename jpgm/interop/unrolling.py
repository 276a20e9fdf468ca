"""Other models, on one input, as Markov networks."""

import itertools
from typing import Any

import jax
import numpy as np

from jpgm.core.checks import report_impossible
from jpgm.core.errors import JpgmError
from jpgm.core.tracing import has_tracers, on_host
from jpgm.core.zeros import Probe, Zeros, probe_of, unknown_marks
from jpgm.emissions.base import Emission, score_observed
from jpgm.learning.fit import hint_at_model
from jpgm.models.clustering.base import Components
from jpgm.models.crf.crf import CRF
from jpgm.models.crf.tagger import Tagger
from jpgm.models.networks.markov_net import MarkovNet
from jpgm.models.path_queries import PathQueries


def to_network(model: Any, x: Any, *, hidden: Any = None) -> MarkovNet:
    """Unroll a MarkovChain, HMM, ArcHMM, CRF or Tagger on one sequence. Step t is the variable str(t).

    Factor t scores step t alone, the next is the start, and then come the transitions in order. The log
    partition is log P(x), or for a CRF log Z(x). A NaiveBayes or Mixture on one row is the variable
    "label", with the likelihood as factor 0 and the prior as factor 1.
    """
    if isinstance(model, Components):
        return _marked(_one_label(model, x, hidden), probe_of(model, model.emission.with_traced_zeros()))
    if isinstance(model, Tagger):
        model, x, hidden = model.crf, model.encode([x]), None if hidden is None else [hidden]
        chains = model.chains(x, hidden, absolute=True)
    elif isinstance(model, CRF):
        chains = model.chains(x, hidden, absolute=True).single("to_network")
    elif isinstance(model, PathQueries):
        chains = model.chains(x, hidden).single("to_network")
    else:
        raise JpgmError(
            f"model: expected one of sequences or rows, got a {type(model).__name__}{hint_at_model(model)}."
        )
    steps = [str(step) for step in range(chains.x.layout.total)]
    if not steps:
        raise JpgmError("x: to_network takes a sequence of at least one step.")
    scores = _scores(chains.scorer, chains.x.values)
    initial, transition, evidence = map(on_host, (scores.initial, scores.transition, scores.evidence))
    moves = [transition[step, 0] if scores.varies else transition for step in range(1, len(steps))]
    logs = [*evidence[:, 0], initial, *moves]
    if not has_tracers(logs):
        report_impossible(np.array([np.isneginf(table).all() for table in logs]), batched=False)
    names = (
        getattr(model, "labels", None) or getattr(model, "states", None) or [*map(str, range(len(initial)))]
    )
    scopes = [*zip(steps), steps[:1], *itertools.pairwise(steps)]
    net = MarkovNet.from_energies(
        dict.fromkeys(steps, names), zip(scopes, (-table for table in logs), strict=True)
    )
    return _marked(net, probe_of(chains.scorer))


def _marked(net: MarkovNet, probe: Probe) -> MarkovNet:
    """Energies cannot carry the derivatives of zeros, so queries on the network must not give them as 0."""
    return (
        net
        if probe is None
        else net.keeping_zeros(parameters=Zeros(unknown_marks(net.parameters, probe), probe))
    )


def _one_label(model: Components, x: Any, hidden: Any) -> MarkovNet:
    if hidden is not None:
        raise JpgmError("hidden: the network's one variable is the label; give that as evidence.")
    size = len(model.log_weights)
    emission = model.emission
    table = model.schema.rows(x, emission.width, emission.takes_frames, emission.takes_sparse)
    if not table.single:
        raise JpgmError("x: to_network takes one row.")
    likelihood = _log_likelihoods(emission, table.encoded(emission.encode))[0]
    names = getattr(model, "labels", None) or map(str, range(size))
    return MarkovNet.from_energies(
        {"label": list(names)}, [("label", -likelihood), ("label", -model.log_weights)]
    )


@jax.jit
def _scores(scorer: Any, values: Any) -> Any:
    one_lane = jax.tree.map(lambda array: array[:, None], values)
    return scorer.scores(one_lane, np.arange(len(jax.tree.leaves(values)[0]))[:, None] == 0)


@jax.jit
def _log_likelihoods(emission: Emission, x: Any) -> Any:
    return score_observed(emission.log_prob, x)
