"""Tests of reading NetworkX graphs and edge views."""

import networkx as nx
import pytest
from support.text_files import read_edge_list, read_edge_tuples

from hpcembed import InputError, Line

GRAPH_CLASSES = [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph]
EDGES = [("a", "b", {"weight": 2.5, "cost": 3}), ("b", "c", {})]


def test_grid_graph_has_a_vector_for_each_tuple():
    graph = nx.grid_2d_graph(4, 6)
    vectors = Line(dim=4, samples=1000, device="cpu").fit(graph)
    assert sorted(vectors) == sorted(map(str, graph))
    assert vectors.counts.sum() == 2 * 38
    assert len(read_edge_list(graph.edges).nodes) == 24


@pytest.mark.parametrize("graph_class", GRAPH_CLASSES)
def test_graph_has_weights_direction_and_isolated_nodes(graph_class):
    graph = graph_class(EDGES)
    graph.add_node("isolated")
    assert read_edge_tuples(graph, None) == [("a", "b", 2.5), ("b", "c", 1)]
    assert read_edge_tuples(graph, None, weighted=False) == [("a", "b", 1), ("b", "c", 1)]
    edges = read_edge_list(graph, None)
    assert edges.nodes.to_pylist() == ["a", "b", "c", "isolated"]
    assert edges.is_directed == graph.is_directed()
    assert not read_edge_list(graph, False).is_directed


@pytest.mark.parametrize("graph_class", GRAPH_CLASSES)
def test_edge_view_has_the_weights_that_it_yields(graph_class):
    graph = graph_class(EDGES)
    views = [(graph.edges, 1), (graph.edges(), 1), (graph.edges(data="cost"), 3)]
    views.append((graph.edges(data=True), 2.5))
    if graph.is_multigraph():
        views += [(graph.edges(data=True, keys=True), 2.5), (graph.edges(graph, keys=True), 1)]
    for view, weight in views:
        assert read_edge_tuples(view) == [("a", "b", weight), ("b", "c", 1)]


def test_undirected_graph_has_both_directions_if_directed():
    expected = [("0", "0", 1), ("0", "1", 1), ("1", "0", 1)]
    assert read_edge_tuples(nx.Graph([(0, 0), (0, 1)]), directed=True) == expected


def test_bipartite_option_follows_the_node_attribute():
    graph = nx.path_graph(3)
    with pytest.raises(InputError, match="node attribute 'bipartite'"):
        read_edge_tuples(graph, bipartite=True)
    nx.set_node_attributes(graph, {0: 0, 1: 1, 2: 0}, "bipartite")
    expected = [("source:0", "target:1", 1), ("source:2", "target:1", 1)]
    assert read_edge_tuples(graph, bipartite=True) == expected


def test_nodes_with_equal_strings_raise_error():
    with pytest.raises(InputError, match="1 and '1' would both have the key '1'"):
        read_edge_tuples(nx.Graph([(1, 2), ("1", 2)]))


def test_invalid_weight_names_its_edge():
    with pytest.raises(InputError, match=r"edge \(1, 2\) has weight -1"):
        read_edge_tuples(nx.Graph([(1, 2, {"weight": -1})]))


def test_keys_in_a_list_of_multigraph_edges_are_not_read_as_weights():
    edges = list(nx.MultiGraph([("a", "b"), ("b", "c"), ("b", "c")]).edges)
    with pytest.raises(InputError, match="like the key in a NetworkX multigraph"):
        read_edge_list(edges)
    assert read_edge_list(edges, weighted=False).weights is None
    assert read_edge_list(edges, columns="0,1,2").weights.tolist() == [0, 0, 1]
    assert read_edge_list([("a", "b", 0), ("b", "c", 1)]).weights.tolist() == [0, 1]
