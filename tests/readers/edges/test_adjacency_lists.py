"""Tests of the recognition of adjacency lists."""

import networkx as nx
import numpy as np
import pytest

from hpcembed import InputError


def format_adjacency_list(graph, delimiter=" "):
    return "".join(delimiter.join(map(str, [node, *graph[node]])) + "\n" for node in graph)


ADJACENCY_LISTS = {
    "DeepWalk": format_adjacency_list(nx.karate_club_graph()),
    "commas": format_adjacency_list(nx.karate_club_graph(), ","),
    "longest line first": "\n".join(nx.generate_adjlist(nx.complete_graph(6))),
    "words": format_adjacency_list(nx.les_miserables_graph()),
    "regular": format_adjacency_list(nx.random_regular_graph(4, 500, seed=0)),
    "regular words": "a b c\nb c a\nc a b\n",
    "cycle": format_adjacency_list(nx.cycle_graph(9)),
    "late short line": "".join(f"{n} {n + 1} {n + 2}\n" for n in range(300)) + "300 301\n",
    "late long line": "".join(f"{n} {n + 1}\n" for n in range(300)) + "300 301 302\n",
    "lists below header": 'id,neighbors\n1,"[2, 3]"\n2,"[1]"\n',
    "colons": "0: 1 2\n1: 0\n2: 0\n",
    "lists": "0\t1,2\n1\t0,2\n2\t0\n",
}


@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("name", ADJACENCY_LISTS)
def test_adjacency_list_is_named(read_edge_text, name, weighted):
    with pytest.raises(InputError, match="adjacency list") as error:
        read_edge_text(ADJACENCY_LISTS[name], weighted=weighted)
    assert "--no-weighted" not in str(error.value)


def test_columns_option_reads_lines_of_varying_length(read_edge_text):
    assert read_edge_text("1 2 5\n2 3\n", columns="0,1") == [("1", "2", 1), ("2", "3", 1)]


@pytest.mark.parametrize("extra_fields", ["{rating}", "{rating} 17000000{rating}"])
def test_edges_with_distinct_sources_are_not_an_adjacency_list(read_edge_text, extra_fields):
    ratings = np.random.default_rng(0).integers(1, 6, 30)
    text = "".join(
        f"{node} {node + 7} {extra_fields.format(rating=rating)}\n"
        for node, rating in enumerate(ratings)
    )
    expected = [(str(node), str(node + 7), 1) for node in range(30)]
    assert read_edge_text(text, weighted=False) == expected


@pytest.mark.parametrize("line", ["user{0} {0} {1}\n", "{0} item{0} {1}\n"])
def test_weights_that_equal_node_ids_are_not_neighbours(read_edge_text, line):
    weights = [2, 3, 1, 5, 4, 4]
    edges = read_edge_text("".join(line.format(*pair) for pair in enumerate(weights, 1)))
    assert [weight for _, _, weight in edges] == weights
