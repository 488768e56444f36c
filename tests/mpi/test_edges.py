"""Tests of reading edges on several ranks."""

import networkx as nx
import pandas as pd
import pytest
from support.text_files import read_edge_list, read_edge_tuples

from hpcembed import InputError

FILLER = "".join(f"{100 + node},{200 + node}\n" for node in range(50))
TEXTS = {
    "overlap across ranks": f"user,item\n7,1\n{FILLER}2,7\n",
    "no overlap": f"user,item\n{FILLER}",
    "KONECT": "% bip unweighted\n1 1\n",
    "spellings across ranks": f"Zo\u00eb,1\n{FILLER}Zoe\u0308,2\n",
    "symmetric": "%MatrixMarket matrix coordinate real symmetric\n4 4 3\n2 1 1\n3 3 2\n4 2 3\n",
    "rectangular": "%%MatrixMarket matrix coordinate pattern general\n2 3 1\n1 1\n",
}


def write_file(text, directory, communicator):
    communicator.bcast_from_root(lambda: (directory / "edges").write_text(text, "utf-8"))
    return directory / "edges"


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("name", TEXTS)
def test_ranks_read_the_edges_of_one_rank(comm, communicator, shared_directory, name, directed):
    path = write_file(TEXTS[name], shared_directory, communicator)
    shards = comm.allgather(read_edge_tuples(path, directed, comm))
    assert [edge for shard in shards for edge in shard] == read_edge_tuples(path, directed)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{FILLER}1,NA\n", "line 51: a node is missing"),
        ("%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 1\n", "Truncated"),
    ],
)
def test_invalid_file_raises_on_every_rank(comm, communicator, shared_directory, text, message):
    with pytest.raises(InputError, match=message):
        read_edge_tuples(write_file(text, shared_directory, communicator), comm=comm)


def test_rank_without_edges_agrees_with_the_others(comm):
    frame = pd.DataFrame({"user": [7], "item": [7]})
    edges = read_edge_list(frame if comm.rank == 1 else [], comm=comm)
    assert (edges.is_bipartite, edges.column_names) == (True, ("user", "item"))
    assert read_edge_list(nx.DiGraph([(1, 2)]) if comm.rank == 1 else [], None, comm).is_directed
