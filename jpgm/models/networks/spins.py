"""Ising and Potts models as users give them, checked and turned into biases, couplings and edges."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jpgm.core.checks import as_real_array
from jpgm.core.errors import JpgmError, TooLargeError
from jpgm.core.probabilities import as_leaf, as_numbers
from jpgm.core.tracing import has_tracers, numpy_for
from jpgm.data.alignment import by_label
from jpgm.data.variables import Numbered, Variables
from jpgm.data.vocabulary import Vocabulary, as_labels, as_names
from jpgm.models.networks.factorisation import MOST_ENTRIES
from jpgm.models.networks.fields import Pairwise
from jpgm.models.networks.potentials import LARGEST_LOG, split_scale

SPINS = ("-1", "+1")


class Links(NamedTuple):
    """`nodes` is a list of the user's own, or else the shape of an array. A grid has no `edges`."""

    nodes: list[Any] | tuple[int, ...]
    edges: Int[np.ndarray, "edge 2"] | None
    couplings: Float[Any, " #edge"]
    biases: Any


def on_graph(couplings: Any, biases: Any, graph: Any, spins: bool) -> Links:
    if hasattr(graph, "is_directed"):
        return _on_networkx(couplings, biases, graph)
    if graph is None and hasattr(couplings, "columns"):
        return _on_frame(couplings, biases)
    if hasattr(biases, "axes") and list(biases.index) != list(range(len(biases))):
        raise JpgmError("biases: their labels need a networkx graph or a DataFrame of couplings to match.")
    biases = _numbers("biases", biases)
    count = len(biases) if biases.ndim == 1 + (not spins) else None
    if graph is None:
        size, edges, values = _from_matrix(couplings)
        return Links((size,), edges, values, biases)
    edges = np.asarray(graph) if np.size(graph) else np.zeros((0, 2), int)
    if edges.dtype.kind not in "iu" or edges.shape[1:] != (2,):
        raise JpgmError("graph: expected a networkx graph, or whole numbers of the shape [edges, 2].")
    count = int(edges.max(initial=-1)) + 1 if count is None else count
    if len(outside := edges[((edges < 0) | (edges >= count)).any(axis=1)]):
        raise JpgmError(
            f"graph: it has the edge {outside[0].tolist()}, but the variables are 0 to {count - 1}."
        )
    return Links((count,), edges, _per_edge(couplings, edges), biases)


def on_grid(couplings: Any, biases: Any, spins: bool) -> Links:
    biases = _numbers("biases", biases)
    if biases.ndim != 2 + (not spins):
        axes = "height, width" if spins else "height, width, states"
        raise JpgmError(f"biases: expected the shape [{axes}], got {list(biases.shape)}.")
    height, width = biases.shape[:2]
    shapes = (height - 1, width), (height, width - 1)
    paired = isinstance(couplings, tuple | list)
    parts = [_numbers("couplings", part) for part in (couplings if paired else [couplings])]
    fits = all(
        part.shape in ((), shape if paired else ()) for part, shape in zip(parts, shapes, strict=False)
    )
    if len(parts) != 1 + paired or not fits:
        raise JpgmError(
            "couplings: expected a number, or a pair (vertical, horizontal) of numbers or of arrays with the "
            f"shapes {list(shapes[0])} and {list(shapes[1])}."
        )
    xp = numpy_for(parts)
    if paired and biases.size:
        parts = [xp.broadcast_to(part, shape) for part, shape in zip(parts, shapes, strict=True)]
    flat = biases.reshape(height * width, *biases.shape[2:])
    return Links((height, width), None, xp.concatenate([part.ravel() for part in parts]), flat)


def ising(links: Links) -> tuple[Array, Array, Pairwise]:
    """Return the parameters, each factor's log scale, and the structure."""
    biases = _per_variable(links, ())
    _check_values("biases", biases)
    return _assemble(links, biases, np.zeros(1), SPINS, np.array([[1, -1], [-1, 1]]))


def potts(links: Links, compatibility: Any, states: Any) -> tuple[Array, Array, Pairwise]:
    size = links.biases.shape[-1] if links.biases.ndim else 0
    if size < 2:
        raise JpgmError("biases: its last axis needs a number for each of at least 2 states; zeros will do.")
    biases = _per_variable(links, (size,))
    if not has_tracers(biases):
        _check_values("biases", np.where(biases == -np.inf, 0, biases))
        if len(closed := np.flatnonzero(biases.max(axis=1) == -np.inf)):
            raise JpgmError(f"biases: they rule out every state of variable {closed[0]}.")
    names = tuple(map(str, range(size))) if states is None else as_labels("states", states)
    if len(names) != size:
        raise JpgmError(f"states: expected {size} names, as the biases have, got {len(names)}.")
    if has_tracers(compatibility):
        raise JpgmError(
            "compatibility: it is part of the structure, so it cannot be traced; use from_energies."
        )
    if size**2 > MOST_ENTRIES:
        raise TooLargeError(f"biases: they have {size:,} states; the limit is {math.isqrt(MOST_ENTRIES):,}.")
    compatibility = by_label("compatibility", compatibility, *[Vocabulary(names)] * 2)
    pattern = np.eye(size) if compatibility is None else as_real_array("compatibility", compatibility)
    _check_values("compatibility", pattern)
    if pattern.shape != (size, size) or (pattern != pattern.T).any():
        raise JpgmError(f"compatibility: expected a symmetric matrix of the shape [{size}, {size}].")
    return _assemble(links, *split_scale(biases), names, pattern)


def _assemble(
    links: Links, biases: Any, scales: np.ndarray, states: tuple[str, ...], pattern: np.ndarray
) -> tuple[Array, Array, Pairwise]:
    count = _count(links)
    if not count:
        raise JpgmError("biases: a network needs at least one variable.")
    if count * len(states) > MOST_ENTRIES:
        raise TooLargeError(
            f"the variables would have {count * len(states):,} states; the limit is {MOST_ENTRIES:,}."
        )
    _check_values("couplings", links.couplings)
    variables = (
        Variables(dict.fromkeys(as_names("graph", map(str, links.nodes)), states))
        if isinstance(links.nodes, list)
        else Numbered(links.nodes, states)
    )
    if links.edges is not None and len(loops := links.edges[links.edges[:, 0] == links.edges[:, 1]]):
        raise JpgmError(
            f"variable {variables.names[loops[0, 0]]} is coupled to itself; use its bias instead."
        )
    structure = Pairwise(variables, links.edges, pattern, states is SPINS, len(biases))
    parameters = numpy_for(biases, links.couplings).concatenate([biases.ravel(), links.couplings])
    log_scales = np.pad(np.broadcast_to(scales, count), (0, len(structure.edges)))
    return as_leaf(parameters), as_leaf(log_scales), structure


def _on_networkx(couplings: Any, biases: Any, graph: Any) -> Links:
    if graph.is_directed():
        raise JpgmError("graph: it is directed; pass graph.to_undirected().")
    position = {node: index for index, node in enumerate(graph)}
    edges = np.array([(position[a], position[b]) for a, b in graph.edges()], np.int32).reshape(-1, 2)
    if isinstance(couplings, str):
        couplings = _lookups("couplings", [((a, b), value) for a, b, value in graph.edges(data=couplings)])
    elif isinstance(couplings, Mapping):
        for pair, value in couplings.items():
            if not (isinstance(pair, tuple) and len(pair) == 2 and graph.has_edge(*pair)):
                raise JpgmError(f"couplings: {pair!r} is not an edge of the graph.")
            if not has_tracers(couplings) and couplings.get(pair[::-1], value) != value:
                raise JpgmError(f"couplings: {pair!r} and its reverse have different values.")
        couplings = _lookups(
            "couplings", [(e, couplings.get(e, couplings.get(e[::-1]))) for e in graph.edges()]
        )
    if isinstance(biases, str):
        biases = _lookups("biases", list(graph.nodes(data=biases)))
    return Links(list(graph), edges, _per_edge(couplings, edges), _by_node(biases, list(graph)))


def _on_frame(couplings: Any, biases: Any) -> Links:
    nodes = list(couplings.columns)
    if set(couplings.index) == set(nodes):
        couplings = couplings.loc[nodes]
    elif list(couplings.index) != list(range(len(nodes))):
        raise JpgmError("couplings: its rows and columns have different labels.")
    return Links(nodes, *_from_matrix(couplings)[1:], _by_node(biases, nodes))


def _by_node(biases: Any, nodes: list[Any]) -> Any:
    if hasattr(biases, "keys"):
        by_node = biases.T if hasattr(biases, "columns") else biases
        biases = _lookups("biases", [(node, by_node.get(node)) for node in nodes])
    return _numbers("biases", biases)


def _lookups(where: str, pairs: list[tuple[Any, Any]]) -> list[Any]:
    for key, value in pairs:
        if value is None:
            raise JpgmError(f"{where}: there is none for {key!r}.")
    return [value for _, value in pairs]


def _from_matrix(matrix: Any) -> tuple[int, Int[np.ndarray, "edge 2"], Float[Any, " edge"]]:
    from scipy import sparse

    matrix = matrix if sparse.issparse(matrix) else _numbers("couplings", matrix)
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1]:
        raise JpgmError("couplings: expected a symmetric matrix, or else pass the edges as graph=.")
    if has_tracers(matrix):
        # Which entries are zero is not known, so every pair is an edge.
        first, second = np.triu_indices(len(matrix), 1)
        return len(matrix), np.column_stack([first, second]), (matrix + matrix.T)[first, second] / 2
    matrix = sparse.csr_array(matrix).astype(np.float64)
    _check_values("couplings", matrix.data)
    if (abs(matrix - matrix.T) > 1e-6 * abs(matrix)).nnz:
        raise JpgmError(
            "couplings: the matrix is not symmetric. Each edge counts once; give it in both halves."
        )
    upper = sparse.triu(matrix, format="csr")
    upper.eliminate_zeros()
    upper = upper.tocoo()
    return matrix.shape[0], np.column_stack([upper.row, upper.col]), upper.data


def _per_edge(couplings: Any, edges: np.ndarray) -> Float[Any, " #edge"]:
    values = _numbers("couplings", couplings)
    if values.shape not in ((), (len(edges),)):
        raise JpgmError(
            f"couplings: expected a number, or one for each of the {len(edges):,} edges; "
            f"got the shape {list(values.shape)}."
        )
    return values.ravel()


def _per_variable(links: Links, shape: tuple[int, ...]) -> Float[Any, "#variable #state"]:
    if links.biases.shape not in (shape, (_count(links), *shape)):
        raise JpgmError(
            f"biases: expected the shape {[_count(links), *shape]}, or {list(shape) or 'one number'} for all "
            f"variables alike; got {list(links.biases.shape)}."
        )
    return links.biases.reshape(-1, math.prod(shape))


def _count(links: Links) -> int:
    return len(links.nodes) if isinstance(links.nodes, list) else math.prod(links.nodes)


def _numbers(name: str, values: Any) -> Any:
    if isinstance(values, str | Mapping):
        raise JpgmError(f"{name}: a dict or an attribute's name needs a networkx graph.")
    return as_numbers(name, values)


def _check_values(name: str, values: Any) -> None:
    if not has_tracers(values) and not (valid := np.abs(values) <= LARGEST_LOG).all():
        raise JpgmError(
            f"{name}: it holds {values[~valid].flat[0]:g}; each number must be within ±{LARGEST_LOG:g}."
        )
