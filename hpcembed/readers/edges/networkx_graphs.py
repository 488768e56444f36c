"""Edges of NetworkX graphs and edge views. NetworkX is used only if the caller has imported it."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from hpcembed.readers.edges.batches import EdgeBatch, NamedEdges, convert_weights
from hpcembed.readers.edges.columns import select_edge_columns
from hpcembed.readers.options import EdgeListOptions
from hpcembed.runtime.errors import InputError


def is_networkx_graph(data: Any) -> bool:
    networkx = sys.modules.get("networkx")
    return networkx is not None and isinstance(data, networkx.Graph)


def is_networkx_edge_view(data: Any) -> bool:
    views = sys.modules.get("networkx.classes.reportviews")
    return views is not None and isinstance(data, views.OutEdgeView | views.OutEdgeDataView)


def read_networkx_graph(graph: Any, directed: bool, options: EdgeListOptions) -> NamedEdges:
    """Return all nodes of a graph, and its edges with their `weight` attribute."""
    names, endpoints, weights = _convert_edges(graph, list(graph.edges(data="weight")), options)
    is_target = np.zeros(len(names), bool)
    if options.bipartite:
        is_target = _find_targets(graph, endpoints)
        if not graph.is_directed():
            endpoints = np.where(is_target[endpoints[:, :1]], endpoints[:, ::-1], endpoints)
    elif directed and not graph.is_directed():
        is_mirrored = endpoints[:, 0] != endpoints[:, 1]
        endpoints = np.concatenate([endpoints, endpoints[is_mirrored, ::-1]])
        weights = None if weights is None else np.concatenate([weights, weights[is_mirrored]])
    return NamedEdges(
        [EdgeBatch(names.take(endpoints[:, 0]), names.take(endpoints[:, 1]), weights)],
        declared_nodes=(names.filter(~is_target), names.filter(is_target)),
        is_directed=graph.is_directed(),
    )


def read_networkx_edge_view(view: Any, options: EdgeListOptions) -> NamedEdges:
    """Return the edges of a view, with the weights that it yields. Edge keys are omitted."""
    views = sys.modules["networkx.classes.reportviews"]
    has_keys = isinstance(view, views.OutMultiEdgeView) or getattr(view, "keys", None) is True
    data_index = 3 if has_keys else 2
    edges = []
    for edge in view:
        data = edge[data_index] if len(edge) > data_index else None
        edges.append((edge[0], edge[1], data.get("weight") if isinstance(data, Mapping) else data))
    nodes = dict.fromkeys(node for edge in edges for node in edge[:2])
    names, endpoints, weights = _convert_edges(nodes, edges, options)
    return NamedEdges(
        [EdgeBatch(names.take(endpoints[:, 0]), names.take(endpoints[:, 1]), weights)]
    )


def _convert_edges(
    nodes: Iterable[Any], edges: list[tuple[Any, Any, Any]], options: EdgeListOptions
) -> tuple[pa.Array, np.ndarray, np.ndarray | None]:
    """Return the names of `nodes`, the edges as pairs of indices into them, and the weights."""
    columns = select_edge_columns(["0", "1", "2"], options, "the NetworkX graph")
    if set(columns.endpoints) != {0, 1}:
        raise InputError(f"columns={options.columns!r}: NetworkX has the nodes in columns 0 and 1")
    node_by_name: dict[str, Any] = {}
    for node in nodes:
        name = str(int(node) if isinstance(node, float) and node.is_integer() else node)
        if node_by_name.setdefault(name, node) is not node:
            raise InputError(
                f"the nodes {node_by_name[name]!r} and {node!r} would both have the key {name!r}; "
                "rename one with networkx.relabel_nodes"
            )
    index_by_node = {node: index for index, node in enumerate(node_by_name.values())}
    indices = [[index_by_node[edge[column]] for edge in edges] for column in columns.endpoints]
    weights = None
    if columns.weight is not None:
        values = np.fromiter((1 if edge[2] is None else edge[2] for edge in edges), object)
        weights = convert_weights(values, lambda index: f"edge {edges[index][:2]}")
    return pa.array(list(node_by_name), pa.large_string()), np.array(indices, np.int64).T, weights


def _find_targets(graph: Any, endpoints: np.ndarray) -> np.ndarray:
    """Return whether each node is a target of a bipartite graph."""
    if graph.is_directed():
        return np.isin(np.arange(len(graph)), endpoints[:, 1])
    sides = [side for _, side in graph.nodes(data="bipartite")]
    is_target = np.array([side == 1 for side in sides], bool)
    if not set(sides) <= {0, 1} or (is_target[endpoints].sum(axis=1) != 1).any():
        raise InputError(
            "bipartite=True requires the node attribute 'bipartite' of an undirected NetworkX "
            "graph to be 0 at one end of each edge and 1 at the other"
        )
    return is_target
