"""`jpgm learn`: a network's tables from a file of cases."""

from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from jpgm.cli.common import Encodings, print_warning
from jpgm.cli.networks import open_network, save_network
from jpgm.core.errors import JpgmError, listing, suggestion
from jpgm.data.networks.cases import marked
from jpgm.data.networks.variables import Variables
from jpgm.inference.evidence import UNOBSERVED
from jpgm.io.loose_names import VariableNames
from jpgm.io.models import check_writable
from jpgm.io.networks.arcs import read_arcs
from jpgm.io.tables.case_reader import CaseReader, SeenStates
from jpgm.models.networks.bayes_net import BayesNet
from jpgm.models.networks.learning.tables import BDeu, Dirichlet

_MOST_HIDDEN_STATES = 10_000
_ENOUGH_TO_REPEAT = 20


def learn(
    structure: str,
    data: Path,
    output: Path,
    id_columns: Sequence[str],
    hidden: Sequence[str],
    missing_marks: Sequence[str],
    prior: Dirichlet | BDeu,
    seed: int,
    encodings: Encodings,
) -> None:
    check_writable(BayesNet, output)
    columns: dict[str, SeenStates] = {}
    if structure.lower().endswith(".txt"):
        parents = read_arcs(Path(structure), encodings[structure])
        columns = CaseReader(data, list(parents), id_columns, missing_marks, encodings[data]).survey()
        variables = _variables(data, list(parents), columns, _parse_hidden(hidden, list(parents)))
    else:
        net = open_network(structure, encodings.own(structure))
        if not isinstance(net, BayesNet):
            raise JpgmError(f"{structure}: it holds a Markov network, and `learn` takes a Bayesian one.")
        if hidden:
            raise JpgmError(
                "--hidden goes with a .txt file of arcs; in a network, a variable without a column is hidden."
            )
        parents = {name: list(names) for name, names in net.parents.items()}
        variables = net.structure.variables
    reader = CaseReader(data, variables, id_columns, missing_marks, encodings[data])
    # A case with nothing observed teaches nothing, and would only call for EM.
    chunks = [chunk.states[(chunk.states != UNOBSERVED).any(axis=1)] for chunk in reader]
    rows = marked(variables, np.concatenate([np.zeros((0, len(variables.sizes)), np.int32), *chunks]))
    missing = rows == UNOBSERVED
    if missing.all():
        raise JpgmError(f"{data}: it has no cases to learn from.")
    if missing.any():
        fit = BayesNet.fit(jax.random.key(seed), rows, parents, states=variables.states, prior=prior)
        model = fit.model
        how = f"with {missing.mean():.1%} of cells missing, by {len(fit.history) - 1} iterations of EM"
        if not fit.converged:
            print_warning(
                "EM had not converged when it stopped; the network written is the best that it found."
            )
    else:
        model, how = BayesNet.estimate(rows, parents, states=variables.states, prior=prior), "by counting"
    save_network(model, output)
    print(f"Learnt {len(variables.names):,} tables from {len(rows):,} cases, {how}. Wrote {output}.")
    if reader.other_names:
        print_warning(
            f"{data}: these columns are not variables, and were ignored: {listing(reader.other_names)}."
        )
    for name, found in columns.items():
        print(f"  {name}: {listing(model.states[name])}")
        if found.once and len(rows) >= _ENOUGH_TO_REPEAT:
            rare = listing(f"{state!r} (row {row})" for state, row in found.once.items())
            print_warning(f"{data}: only one case gives {name} the state {rare}; is that a slip?")
    if never := [name for name, column in zip(variables.names, missing.T, strict=True) if column.all()]:
        print(f"Never observed, so the order of their states is arbitrary: {listing(never)}.")


def _parse_hidden(options: Sequence[str], names: list[str]) -> dict[str, list[str]]:
    hidden = {}
    for option in options:
        name, _, count = option.rpartition("=")
        if not (count.strip().isdecimal() and len(count) < 10 and 2 <= int(count) <= _MOST_HIDDEN_STATES):
            raise JpgmError(
                f"--hidden: expected VARIABLE=N, with 2 to {_MOST_HIDDEN_STATES:,} states, got {option!r}."
            )
        if (name := VariableNames(names).resolve(name, "--hidden")) not in names:
            raise JpgmError(f"--hidden: the arcs have no variable {name!r}{suggestion(name, names)}")
        hidden[name] = [f"s{state}" for state in range(int(count))]
    return hidden


def _variables(
    data: Path, names: list[str], columns: dict[str, SeenStates], hidden: dict[str, list[str]]
) -> Variables:
    seen = {name: column.states for name, column in columns.items()}
    if not any(seen.values()):
        raise JpgmError(f"{data}: it has no cases to learn from.")
    for name in names:
        if name in hidden and seen.get(name):
            raise JpgmError(f"--hidden: {data} has states for {name}, so it is not hidden.")
        if name not in hidden and not seen.get(name):
            raise JpgmError(
                f"{data}: it has no states for {name}, which the arcs name. If that is a hidden variable, "
                f"pass --hidden {name}=2."
            )
    return Variables({name: hidden.get(name) or seen[name] for name in names})
