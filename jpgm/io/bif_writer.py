"""Writing a network as BIF, in the dialect with one labelled row for each state of the parents."""

import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from jpgm.core.checks import ROW_SUM_TOLERANCE, log_on_host
from jpgm.core.errors import JpgmError
from jpgm.io.bif_tokens import quote
from jpgm.networks.bayes_net import BayesNet


def bif_lines(net: BayesNet) -> Iterator[str]:
    states = {name: [quote(state) for state in names] for name, names in net.states.items()}
    yield "network unknown {\n}\n"
    for name in net.variables:
        yield f"variable {quote(name)} {{\n"
        yield f"  type discrete [ {len(states[name])} ] {{ {', '.join(states[name])} }};\n}}\n"
    for name, parents in net.parents.items():
        # A leaf changed by a gradient step would give a file that cannot be read back.
        if not (np.abs(net.tables[name].sum(axis=-1) - 1) <= ROW_SUM_TOLERANCE).all():
            raise JpgmError(f"model: the rows of {name} do not sum to 1.")
        given = f" | {', '.join(map(quote, parents))}" if parents else ""
        yield f"probability ( {quote(name)}{given} ) {{\n"
        rows = _shortest_decimals(net.log_tables[name].reshape(-1, len(states[name])))
        for key, row in zip(
            itertools.product(*(states[parent] for parent in parents)), rows.tolist(), strict=True
        ):
            label = f"({', '.join(key)})" if parents else "table"
            yield f"  {label} {', '.join(row)};\n"
        yield "}\n"


def _shortest_decimals(logs: Float[np.ndarray, "row state"]) -> np.ndarray:
    """For each stored logarithm, the shortest decimal that gives it back: 0.1, not 0.099999997."""
    distinct, index = np.unique(logs, return_inverse=True)
    values = np.exp(distinct.astype(np.float64))
    texts = np.array([repr(value) for value in values.tolist()], object)
    pending = np.arange(len(values))
    for digits in range(1, 17):
        rounded = np.array([float(f"{value:.{digits}g}") for value in values[pending].tolist()])
        same = log_on_host(rounded).astype(logs.dtype) == distinct[pending]
        texts[pending[same]] = [repr(value) for value in rounded[same].tolist()]
        pending = pending[~same]
    return texts[index].reshape(logs.shape)
