"""From the command line's words to networks, evidence and methods."""

from collections.abc import Sequence
from pathlib import Path

from jpgm.core.errors import JpgmError, listing, suggestion
from jpgm.io.examples import example, example_names
from jpgm.io.loose_names import LooseNames, VariableNames
from jpgm.io.models import load
from jpgm.models.networks.bayes_net import BayesNet
from jpgm.models.networks.markov_net import MarkovNet
from jpgm.models.networks.methods.interface import InferenceMethod
from jpgm.models.networks.methods.propagation import BeliefPropagation
from jpgm.models.networks.network import Network
from jpgm.models.networks.sampling.gibbs import Gibbs
from jpgm.models.networks.sampling.importance import ForwardSampling, LikelihoodWeighting

SAMPLERS = {"forward": ForwardSampling, "weighting": LikelihoodWeighting, "gibbs": Gibbs}


def open_network(name: str, encoding: str | None) -> BayesNet | MarkovNet:
    examples = example_names(".bif")
    if name.lower() in examples:
        return example(name.lower())
    if not Path(name).suffix and not Path(name).exists():
        raise JpgmError(
            f"there is no file or example {name!r}{suggestion(name, examples)} The examples are "
            f"{listing(examples)}."
        )
    model = load(name, encoding=encoding)
    if not isinstance(model, BayesNet | MarkovNet):
        raise JpgmError(f"{name}: it holds {model!r}, and this command takes a Bayesian or Markov network.")
    return model


def parse_observations(net: Network, observations: Sequence[str]) -> dict[str, str]:
    names, evidence = VariableNames(net.variables), dict[str, str]()
    for text in observations:
        # Names may hold '=' themselves, as in CO2Report=>=7.5.
        splits = [(text[:at], text[at + 1 :]) for at, character in enumerate(text) if character == "="]
        if not splits:
            raise JpgmError(
                f"-e: expected VARIABLE=STATE, got {text!r}; a file of cases goes after --evidence."
            )
        name, state = next((split for split in splits if split[0] in names), splits[0])
        name = names.resolve(name, "-e")
        net.structure.variables.position(name, "-e")
        state = LooseNames(net.structure.variables.states[name]).resolve(state, "-e")
        net.structure.variables.state_position(name, state, "-e")
        if evidence.setdefault(name, state) != state:
            raise JpgmError(f"-e: {name} is given as both {evidence[name]} and {state}.")
    return evidence


def parse_targets(net: Network, targets: Sequence[str]) -> list[str]:
    names = VariableNames(net.variables)
    resolved = list(dict.fromkeys(names.resolve(target, "--target") for target in targets or net.variables))
    net.structure.variables.positions(resolved, "--target")
    return resolved


def make_method(name: str, num_samples: int | None) -> InferenceMethod | None:
    if name not in SAMPLERS:
        return BeliefPropagation() if name == "bp" else None
    return SAMPLERS[name]() if num_samples is None else SAMPLERS[name](num_samples)
