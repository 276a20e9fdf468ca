"""Pseudocounts for the tables of a Bayesian network."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jpgm.core.checks import as_real_array, check_not_negative
from jpgm.core.errors import JpgmError
from jpgm.core.types import Numbers
from jpgm.models.networks.structure import Structure
from jpgm.models.networks.tables import by_states


@dataclass(frozen=True)
class Dirichlet:
    """Add `pseudocount` to every count. 0 gives plain maximum likelihood.

    Args:
        pseudocount: A number, or a dict from variable to what broadcasts to its table. The rest get 1.
    """

    pseudocount: float | Mapping[str, Numbers] = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.pseudocount, Mapping):
            check_not_negative("pseudocount", self.pseudocount)


@dataclass(frozen=True)
class BDeu:
    """Spread `sample_size` imagined cases evenly over each table."""

    sample_size: float = 1.0

    def __post_init__(self) -> None:
        check_not_negative("sample_size", self.sample_size)


TablePrior = Dirichlet | BDeu | None


def pseudocounts(prior: TablePrior, structure: Structure) -> Float[np.ndarray, " entry"]:
    graph, prior = structure.graph, Dirichlet() if prior is None else prior
    sizes = np.diff(graph.entry_starts)
    if isinstance(prior, BDeu):
        return np.repeat(prior.sample_size / sizes, sizes)
    if not isinstance(prior, Dirichlet):
        raise JpgmError(f"prior: a network takes jpgm.Dirichlet(...) or jpgm.BDeu(...), not {prior!r}.")
    if not isinstance(prior.pseudocount, Mapping):
        return np.full(sizes.sum(), float(prior.pseudocount))
    counts = np.ones(sizes.sum())
    for name, given in prior.pseudocount.items():
        variable, where = structure.variables.position(name, "prior"), f"prior: {name}"
        names = (*structure.parents[name], name)
        values = as_real_array(where, by_states(where, given, structure.variables, names))
        shape = graph.shape(graph.scopes[variable])
        axes = zip(values.shape[::-1], shape[::-1], strict=False)
        fits = values.ndim <= len(shape) and all(n in (1, size) for n, size in axes)
        if not fits or not (np.isfinite(values) & (values >= 0)).all():
            raise JpgmError(f"{where} needs numbers that are not negative, for a table of the shape {shape}.")
        counts[graph.entries(variable)] = np.broadcast_to(values, shape).ravel()
    return counts
