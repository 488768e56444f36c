"""Tests of separate ID spaces for sources and targets."""

import logging

import pandas as pd
import pytest
import scipy.sparse
from support.text_files import read_edge_list, read_edge_tuples

from hpcembed import InputError

SEPARATE_EDGES = [("source:7", "target:7", 1), ("source:8", "target:7", 1)]
SHARED_EDGES = [("7", "7", 1), ("8", "7", 1)]


def test_option_separates_sources_from_targets():
    expected = [("source:7", "target:7", 1), ("source:8", "target:x", 1)]
    assert read_edge_tuples([(7, 7), (8, "x")], bipartite=True) == expected


@pytest.mark.parametrize(
    "header",
    [
        *("user,item", "userId,movieId", "customer_id,product_id", "User-ID,ISBN", "uid,iid"),
        *("userid,artistid", "AUTHOR_ID,PAPER_ID", "users,groups", "item_idx,user_idx"),
        *("source_user,target_item", "drug,disease"),
    ],
)
def test_header_of_two_entity_types_separates_overlapping_ids(read_edge_text, header):
    text = header + "\n7,7\n8,7\n"
    assert read_edge_text(text) == SEPARATE_EDGES
    assert read_edge_text(text, bipartite=False) == SHARED_EDGES


@pytest.mark.parametrize(
    "header",
    [
        *("source,target", "follower,followee", "user,friend", "citing,cited", "user1,user2"),
        *("parent,child", "origin,dest", "manager,employee", "buyer,seller", "user_a,user_b"),
        *("item_id,similar_product_id", "user_id,post_author_id", "paper,reference", "u,v"),
    ],
)
def test_header_of_two_roles_keeps_one_id_space(read_edge_text, header):
    assert read_edge_text(header + "\n7,7\n8,7\n") == SHARED_EDGES


def test_selected_columns_decide(read_edge_text):
    text = "user,item,friend\n7,7,7\n8,7,7\n"
    assert read_edge_text(text, columns="user,item") == SEPARATE_EDGES
    assert read_edge_text(text, columns="user,friend") == SHARED_EDGES


def test_frame_and_parquet_columns_separate_overlapping_ids(tmp_path, caplog):
    frame = pd.DataFrame({"userId": [7, 8], "movieId": [7, 7], "rating": 1, "timestamp": 99})
    frame.to_parquet(tmp_path / "ratings.parquet")
    with caplog.at_level(logging.INFO, "hpcembed"):
        assert read_edge_tuples(frame) == SEPARATE_EDGES
    assert "userId and movieId, so the graph is bipartite" in caplog.text
    assert read_edge_tuples(tmp_path) == SEPARATE_EDGES
    assert read_edge_list(tmp_path).column_names == ("userId", "movieId")


def test_disjoint_ids_have_prefixes_only_if_declared(read_edge_text):
    assert read_edge_text("user,item\n1,2\n") == [("1", "2", 1)]
    assert read_edge_text("% bip unweighted\n1 2\n") == [("source:1", "target:2", 1)]
    assert read_edge_text("% sym unweighted\n1 2\n") == [("1", "2", 1)]


def test_rectangular_matrix_has_a_node_for_each_row_and_column():
    matrix = scipy.sparse.csr_array([[0, 2, 0], [3, 0, 0]])
    expected = [("source:0", "target:1", 2), ("source:1", "target:0", 3)]
    assert read_edge_tuples(matrix, directed=False) == expected
    assert len(read_edge_list(matrix).nodes) == 5
    with pytest.raises(InputError, match="must be square if bipartite=False"):
        read_edge_tuples(matrix, bipartite=False)


def test_symmetric_biadjacency_matrix_keeps_both_triangles():
    matrix = scipy.sparse.csr_array([[0, 2], [2, 0]])
    assert len(read_edge_tuples(matrix, directed=False, bipartite=True)) == 2


@pytest.mark.parametrize("second_text", ["8,7\n", "item,user\n7,8\n", "user_id,item_id\n8,7\n"])
def test_files_share_the_id_spaces(tmp_path, second_text):
    (tmp_path / "a").write_text("user,item\n7,7\n")
    (tmp_path / "b").write_text(second_text)
    assert read_edge_tuples(tmp_path) == SEPARATE_EDGES


@pytest.mark.parametrize("second_head", ["user,friend", "user,tag", "% sym unweighted"])
def test_files_that_disagree_require_the_option(tmp_path, second_head):
    (tmp_path / "a").write_text("user,item\n7,7\n")
    (tmp_path / "b").write_text(second_head + "\n8,7\n")
    with pytest.raises(InputError, match=r"user and item, but .* pass --bipartite"):
        read_edge_tuples(tmp_path)
    assert read_edge_tuples(tmp_path, bipartite=True) == SEPARATE_EDGES
