"""Ising and Potts models as users give them, checked and turned into biases, couplings and edges."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, Union, cast

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jpgm.core.checks import as_real_array
from jpgm.core.errors import JpgmError, TooLargeError
from jpgm.core.probabilities import as_leaf, as_numbers
from jpgm.core.tracing import AnyArray, numpy_for, value_check
from jpgm.core.types import Label, Numbers, SparseMatrix, is_frame, is_pandas, pd
from jpgm.data.alignment import by_label
from jpgm.data.networks.variables import Numbered, Variables
from jpgm.data.vocabulary import Vocabulary, as_labels, as_names
from jpgm.models.networks.graphs import is_graph
from jpgm.models.networks.structure import MOST_ENTRIES, Pairwise
from jpgm.models.networks.tables import LARGEST_LOG, known_entries, split_scale

if TYPE_CHECKING:
    import networkx as nx

# With a networkx graph, a dict by node or edge will do, and so will the name of an attribute.
Weights: TypeAlias = Numbers | SparseMatrix | Mapping[Hashable, Numbers] | str
Edges: TypeAlias = Union["nx.Graph", Numbers, None]

# The parameters, each factor's log scale, and the structure.
Parts = tuple[Array, Array, Pairwise]

SPINS = ("-1", "+1")


class Links(NamedTuple):
    """`nodes` is a list of the user's own, or else the shape of an array. A grid has no `edges`."""

    nodes: list[Hashable] | tuple[int, ...]
    edges: Int[np.ndarray, "edge 2"] | None
    couplings: Float[AnyArray, " #edge"]
    biases: AnyArray


def on_graph(couplings: Weights, biases: Weights, graph: Edges, spins: bool) -> Links:
    if is_graph(graph):
        return _on_networkx(couplings, biases, graph)
    if graph is None and is_frame(couplings):
        return _on_frame(couplings, biases)
    if is_pandas(biases) and list(biases.index) != list(range(len(biases))):
        raise JpgmError("biases: their labels need a networkx graph or a DataFrame of couplings to match.")
    biases = _numbers("biases", biases)
    count = len(biases) if biases.ndim == 1 + (not spins) else None
    if graph is None:
        size, edges, values = _from_matrix(couplings)
        return Links((size,), edges, values, biases)
    edges = np.asarray(graph) if np.asarray(graph).size else np.zeros((0, 2), int)
    if edges.dtype.kind not in "iu" or edges.shape[1:] != (2,):
        raise JpgmError("graph: expected a networkx graph, or whole numbers of the shape [edges, 2].")
    count = int(edges.max(initial=-1)) + 1 if count is None else count
    if len(outside := edges[((edges < 0) | (edges >= count)).any(axis=1)]):
        raise JpgmError(
            f"graph: it has the edge {outside[0].tolist()}, but the variables are 0 to {count - 1}."
        )
    return Links((count,), edges, _per_edge(couplings, edges), biases)


def on_grid(couplings: Numbers, biases: Numbers, spins: bool) -> Links:
    biases = _numbers("biases", biases)
    if biases.ndim != 2 + (not spins):
        axes = "height, width" if spins else "height, width, states"
        raise JpgmError(f"biases: expected the shape [{axes}], got {list(biases.shape)}.")
    height, width = biases.shape[:2]
    shapes = (height - 1, width), (height, width - 1)
    given, paired = (couplings, True) if isinstance(couplings, tuple | list) else ([couplings], False)
    parts = [_numbers("couplings", part) for part in given]
    fits = all(own.shape in ((), shape if paired else ()) for own, shape in zip(parts, shapes, strict=False))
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


def ising(links: Links) -> Parts:
    biases = _per_variable(links, ())
    _check_values("biases", biases)
    return _assemble(links, biases, np.zeros(1), SPINS, np.array([[1, -1], [-1, 1]]))


def potts(links: Links, compatibility: Numbers | None, states: Iterable[Label] | None) -> Parts:
    size = links.biases.shape[-1] if links.biases.ndim else 0
    if size < 2:
        raise JpgmError("biases: its last axis needs a number for each of at least 2 states; zeros will do.")
    biases = _per_variable(links, (size,))
    _check_potts_biases(biases)
    names = tuple(map(str, range(size))) if states is None else as_labels("states", states)
    if len(names) != size:
        raise JpgmError(f"states: expected {size} names, as the biases have, got {len(names)}.")
    if size**2 > MOST_ENTRIES:
        raise TooLargeError(f"biases: they have {size:,} states; the limit is {math.isqrt(MOST_ENTRIES):,}.")
    compatibility = by_label("compatibility", compatibility, *[Vocabulary(names)] * 2)
    try:
        pattern = np.eye(size) if compatibility is None else as_real_array("compatibility", compatibility)
    except jax.errors.TracerArrayConversionError:
        reason = "it is part of the structure, so it cannot be traced; use from_energies"
        raise JpgmError(f"compatibility: {reason}.") from None
    _check_values("compatibility", pattern)
    if pattern.shape != (size, size) or (pattern != pattern.T).any():
        raise JpgmError(f"compatibility: expected a symmetric matrix of the shape [{size}, {size}].")
    return _assemble(links, *split_scale(biases), names, pattern)


def _assemble(
    links: Links, biases: AnyArray, scales: np.ndarray, states: tuple[Label, ...], pattern: np.ndarray
) -> Parts:
    count = _count(links)
    if not count:
        raise JpgmError("biases: a network needs at least one variable.")
    if (total := count * len(states)) > MOST_ENTRIES:
        raise TooLargeError(f"the variables would have {total:,} states; the limit is {MOST_ENTRIES:,}.")
    _check_values("couplings", links.couplings)
    if isinstance(links.nodes, list):
        variables = Variables(dict.fromkeys(as_names("graph", map(str, links.nodes)), states))
    else:
        variables = Numbered(links.nodes, states)
    if links.edges is not None and len(loops := links.edges[links.edges[:, 0] == links.edges[:, 1]]):
        name = variables.names[loops[0, 0]]
        raise JpgmError(f"variable {name} is coupled to itself; use its bias instead.")
    structure = Pairwise(variables, links.edges, pattern, states is SPINS, len(biases))
    parameters = numpy_for(biases, links.couplings).concatenate([biases.ravel(), links.couplings])
    log_scales = np.pad(np.broadcast_to(scales, count), (0, len(structure.edges)))
    return as_leaf(parameters), as_leaf(log_scales), structure


def _on_networkx(couplings: object, biases: object, graph: "nx.Graph") -> Links:
    if graph.is_directed():
        raise JpgmError("graph: it is directed; pass graph.to_undirected().")
    position = {node: index for index, node in enumerate(graph)}
    edges = np.array([(position[a], position[b]) for a, b in graph.edges()], np.int32).reshape(-1, 2)
    if isinstance(couplings, str):
        couplings = _lookups("couplings", [((a, b), own.get(couplings)) for a, b, own in graph.edges.data()])
    elif isinstance(couplings, Mapping):
        for pair in couplings:
            if not (isinstance(pair, tuple) and len(pair) == 2 and graph.has_edge(*pair)):
                raise JpgmError(f"couplings: {pair!r} is not an edge of the graph.")
        _check_both_ways([(edge, own, couplings.get(edge[::-1], own)) for edge, own in couplings.items()])
        found = [(edge, couplings.get(edge, couplings.get(edge[::-1]))) for edge in graph.edges()]
        couplings = _lookups("couplings", found)
    if isinstance(biases, str):
        biases = _lookups("biases", list(graph.nodes(data=biases)))
    return Links(list(graph), edges, _per_edge(couplings, edges), _by_node(biases, list(graph)))


def _on_frame(couplings: "pd.DataFrame", biases: Weights) -> Links:
    nodes: list[Hashable] = list(couplings.columns)
    if set(couplings.index) == set(nodes):
        couplings = couplings.loc[nodes]
    elif list(couplings.index) != list(range(len(nodes))):
        raise JpgmError("couplings: its rows and columns have different labels.")
    return Links(nodes, *_from_matrix(couplings)[1:], _by_node(biases, nodes))


def _by_node(biases: object, nodes: list[Hashable]) -> AnyArray:
    if isinstance(biases, Mapping) or is_pandas(biases):
        by_node = biases.T if is_frame(biases) else biases
        biases = _lookups("biases", [(node, by_node.get(node)) for node in nodes])
    return _numbers("biases", biases)


def _lookups(where: str, pairs: Sequence[tuple[Hashable, object]]) -> list[object]:
    for key, value in pairs:
        if value is None:
            raise JpgmError(f"{where}: there is none for {key!r}.")
    return [value for _, value in pairs]


def _from_matrix(given: object) -> tuple[int, Int[np.ndarray, "edge 2"], Float[AnyArray, " edge"]]:
    from scipy import sparse

    matrix: Any = given if sparse.issparse(given) else _numbers("couplings", given)
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1]:
        raise JpgmError("couplings: expected a symmetric matrix, or else pass the edges as graph=.")
    if not sparse.issparse(matrix) and known_entries(matrix, 0) is None:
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


def _per_edge(couplings: object, edges: np.ndarray) -> Float[AnyArray, " #edge"]:
    values = _numbers("couplings", couplings)
    if values.shape not in ((), (len(edges),)):
        raise JpgmError(
            f"couplings: expected a number, or one for each of the {len(edges):,} edges; "
            f"got the shape {list(values.shape)}."
        )
    return values.ravel()


def _per_variable(links: Links, shape: tuple[int, ...]) -> Float[AnyArray, "#variable #state"]:
    if links.biases.shape not in (shape, (_count(links), *shape)):
        raise JpgmError(
            f"biases: expected the shape {[_count(links), *shape]}, or {list(shape) or 'one number'} for all "
            f"variables alike; got {list(links.biases.shape)}."
        )
    return links.biases.reshape(-1, math.prod(shape))


def _count(links: Links) -> int:
    return len(links.nodes) if isinstance(links.nodes, list) else math.prod(links.nodes)


def _numbers(name: str, values: object) -> AnyArray:
    if isinstance(values, str | Mapping):
        raise JpgmError(f"{name}: a dict or an attribute's name needs a networkx graph.")
    return as_numbers(name, cast(Numbers, values))


@value_check
def _check_values(name: str, values: AnyArray) -> None:
    if len(wrong := values[~(np.abs(values) <= LARGEST_LOG)]):
        raise JpgmError(f"{name}: it holds {wrong[0]:g}; each number must be within ±{LARGEST_LOG:g}.")


@value_check
def _check_potts_biases(biases: Float[AnyArray, "variable state"]) -> None:
    _check_values("biases", np.where(biases == -np.inf, 0, biases))
    if len(closed := np.flatnonzero(biases.max(axis=1) == -np.inf)):
        raise JpgmError(f"biases: they rule out every state of variable {closed[0]}.")


@value_check
def _check_both_ways(couplings: list[tuple[Hashable, float, float]]) -> None:
    for edge, forwards, backwards in couplings:
        if forwards != backwards:
            raise JpgmError(f"couplings: {edge!r} and its reverse have different values.")
