"""Tests of the format detection of edge lists."""

import networkx as nx
import pytest
from support.text_files import read_edge_tuples

from hpcembed import InputError

TEXT_EDGES = [("ann", "pen", 1), ("bob", "ink", 1)]


@pytest.mark.parametrize(
    "head",
    [
        "user,item",
        "follower,followee",
        "Widget ID,gadget_id",
        "Purchases\nuser,item",
        "Shop, May, draft\nuser,item",
        "sep=;\nuser,item",
        "sep=;",
    ],
)
def test_lines_above_text_nodes_are_not_edges(read_edge_text, head):
    assert read_edge_text(head + "\nann,pen\nbob,ink\n") == TEXT_EDGES


@pytest.mark.parametrize(
    "text",
    ["parent child\nchild toy\n", "user1 user2\nuser3 user4\n", "author book\nactor film\n"],
)
def test_nodes_that_resemble_column_names_are_kept(read_edge_text, text):
    assert read_edge_text(text) == [(*line.split(), 1) for line in text.splitlines()]


def test_title_above_typical_names_and_numeric_nodes_is_skipped(read_edge_text):
    assert read_edge_text("Our graph\nuser item\n1 2\n3 4\n") == [("1", "2", 1), ("3", "4", 1)]


def test_title_above_typical_names_and_text_nodes_requires_header_option(read_edge_text):
    text = "Our graph\nuser item\nann pen\nbob ink\n"
    with pytest.raises(InputError, match=r"line 2: .* pass --header or --no-header"):
        read_edge_text(text)
    assert read_edge_text(text, header=True) == TEXT_EDGES


def test_declared_delimiter_is_used_only_if_it_occurs(read_edge_text):
    assert read_edge_text("sep=,\na;1,b;2\n") == [("a;1", "b;2", 1)]
    assert read_edge_text("sep=;\n1,2\n") == [("1", "2", 1)]


def test_konect_file_has_weight_and_timestamp_columns(read_edge_text):
    text = "% asym posweighted\n% 2 3 3\n1 2 4 1700000000\n2 3 0.5 1700000001\n"
    assert read_edge_text(text) == [("1", "2", 4), ("2", "3", 0.5)]


def test_columns_of_later_file_are_matched_by_name(tmp_path):
    (tmp_path / "a.csv").write_text("follower,followee\n1,2\n")
    (tmp_path / "b.csv").write_text("followee,follower\n4,3\n")
    (tmp_path / "c.csv").write_text("follower,followee\n")
    assert read_edge_tuples(tmp_path) == [("1", "2", 1), ("3", "4", 1)]


@pytest.mark.parametrize(
    ("write_graph", "message"),
    [
        (nx.write_adjlist, "adjacency list"),
        (nx.write_multiline_adjlist, "adjacency list"),
        (nx.write_gml, "GML"),
        (nx.write_graphml, "GraphML"),
        (nx.write_gexf, "GEXF"),
        (nx.write_pajek, "Pajek"),
    ],
)
def test_file_written_by_networkx_is_named(tmp_path, write_graph, message):
    write_graph(nx.cycle_graph(5), tmp_path / "graph")
    with pytest.raises(InputError, match=message):
        read_edge_tuples(tmp_path / "graph")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("digraph G {\na -> b;\n}\n", "DOT"),
        ("// made by me\nstrict graph {\na -- b\n}\n", "DOT"),
        ("c roads\nc\np sp 3 2\na 1 2 5\na 2 3 7\n", "DIMACS"),
        ("% mesh\n4 4\n2 3\n1 3\n1 2 4\n3\n", "METIS"),
        ("0 1 1 0\n1 0 0 1\n1 0 0 1\n0 1 1 0\n", "dense adjacency matrix"),
    ],
)
def test_other_graph_format_is_named(read_edge_text, text, message):
    with pytest.raises(InputError, match=message):
        read_edge_text(text, weighted=False)
