"""Laying a directed graph out in layers, after Sugiyama, Tagawa and Toda."""

import itertools
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import networkx as nx
import numpy as np
from jaxtyping import Float
from scipy.optimize import isotonic_regression

_SWEEPS = 24
# In points: between layers, between boxes, and the room of an edge that passes through a layer.
_LAYER_GAP, _BOX_GAP, _EDGE_ROOM = 30, 12, 2

Layers = list[list[Hashable]]
Graph: TypeAlias = "nx.DiGraph[Any]"


class Drawing(NamedTuple):
    """Points are (across, along) the flow. A route runs straight inside a layer, and bends between two."""

    centres: dict[Any, Float[np.ndarray, " 2"]]
    routes: list[Float[np.ndarray, "point 2"]]


def lay_out(graph: Graph, sizes: Mapping[Any, tuple[float, ...]]) -> Drawing:
    """Each node is a box of its size, across and along the flow."""
    depth = _depths(graph)
    split: Graph = nx.DiGraph()
    split.add_nodes_from(graph)
    # An edge gets a node of its own in each layer that it passes through.
    paths = [[a, *((a, b, at) for at in range(depth[a] + 1, depth[b])), b] for a, b in graph.edges]
    for path in paths:
        nx.add_path(split, path)
        depth |= {node: node[2] for node in path[1:-1]}
    layers: Layers = [[] for _ in range(max(depth.values()) + 1)]
    for node in nx.dfs_preorder_nodes(split.to_undirected(as_view=True)):
        layers[depth[node]].append(node)
    layers = _untangled(split, layers)

    across = _places(split, layers, {node: sizes.get(node, (_EDGE_ROOM, 0))[0] for node in split})
    heights = np.array([max(sizes.get(node, (0, 0))[1] for node in layer) for layer in layers])
    middles = np.cumsum(heights + _LAYER_GAP) - heights / 2

    def port(node: Hashable, other: Hashable, others: Iterable[Hashable]) -> float:
        """Edges share a box's side in the order of their far ends."""
        order = sorted(others, key=across.__getitem__)
        share = (order.index(other) + 1) / (len(order) + 1) - 0.5
        return across[node] + share * min(sizes[node][0], 14 * len(order))

    def route(path: list[Hashable]) -> np.ndarray:
        first, *between, last = path
        leaves, enters = port(first, path[1], split.succ[first]), port(last, path[-2], split.pred[last])
        places = [leaves, *(across[node] for node in between), enters]
        own = slice(depth[first], depth[last] + 1)
        along = np.column_stack([middles[own] - heights[own] / 2, middles[own] + heights[own] / 2]).ravel()
        along[0] = middles[depth[first]] + sizes[first][1] / 2
        along[-1] = middles[depth[last]] - sizes[last][1] / 2
        return np.column_stack([np.repeat(places, 2), along])

    centres = {node: np.array([across[node], middles[depth[node]]]) for node in graph}
    return Drawing(centres, list(map(route, paths)))


def _depths(graph: Graph) -> dict[Any, int]:
    """Each node lies below its parents, and sinks towards its children if that shortens more edges."""
    depth = {node: at for at, layer in enumerate(nx.topological_generations(graph)) for node in layer}
    for node in reversed(list(depth)):
        if graph.out_degree[node] >= max(graph.in_degree[node], 1):
            depth[node] = min(depth[child] for child in graph.succ[node]) - 1
    used = sorted(set(depth.values()))
    return {node: used.index(at) for node, at in depth.items()}


def _untangled(graph: Graph, layers: Layers) -> Layers:
    """Sort each layer by where its neighbours lie, down and up in turn, and keep the fewest crossings."""
    tried = [layers]
    for sweep in range(_SWEEPS):
        step, neighbours = (-1, graph.succ) if sweep % 2 else (1, graph.pred)
        layers = [list(layer) for layer in layers]
        place: dict[Hashable, int] = {}
        for layer in layers[::step]:
            pulls = {node: [place[other] for other in neighbours[node]] for node in layer}
            movers = iter(sorted(filter(pulls.__getitem__, layer), key=lambda node: np.mean(pulls[node])))
            layer[:] = [next(movers) if pulls[node] else node for node in layer]
            place |= {node: at for at, node in enumerate(layer)}
        tried.append(layers)
    return min(tried, key=lambda layers: sum(_crossings(graph, *pair) for pair in itertools.pairwise(layers)))


def _crossings(graph: Graph, upper: list[Hashable], lower: list[Hashable]) -> int:
    place = {node: at for at, node in enumerate(lower)}
    ends = np.array([at for node in upper for at in sorted(map(place.__getitem__, graph.succ[node]))])
    return int(np.triu(ends[:, None] > ends[None]).sum())


def _places(graph: Graph, layers: Layers, widths: Mapping[Hashable, float]) -> dict[Any, float]:
    """Move each node towards its neighbours. Keeping a layer's order and gaps is an isotonic regression."""
    place: dict[Any, float] = {}
    packed = []
    for layer in layers:
        room = np.array([widths[node] + _BOX_GAP for node in layer])
        packed.append(np.cumsum(room) - room / 2 - room.sum() / 2)
        place |= zip(layer, packed[-1], strict=True)
    for sweep in range(_SWEEPS):
        for layer, tight in list(zip(layers, packed, strict=True))[:: -1 if sweep % 2 else 1]:
            around = [[place[other] for other in nx.all_neighbors(graph, node)] or [0.0] for node in layer]
            wanted = np.array([sum(own) / len(own) for own in around])
            place |= zip(layer, isotonic_regression(wanted - tight).x + tight, strict=True)
    return place
