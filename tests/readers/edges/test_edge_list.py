"""Tests of reading edge lists from text files."""

import pytest

from hpcembed import InputError
from hpcembed.readers.files import chunks


@pytest.mark.parametrize(
    "text",
    [
        "1 20 0.5\n20 3 2\n",
        "1\t20\t.5\r\r\n20\t3\t2e0",
        "  1   20\t0.5 \n\n \n20 3 2\n",
        "\ufeff# Nodes: 3\n#From To\n1 20 0.5\n% more\n20 3 2\n",
        "\ufeffu,v,w\r\n1, 20, 0.5\r\n,,\r\n20,3,2,\r\n",
        '"user";"friend";"rating"\n"1";"20";"0.5"\n"20";"3";"2"\n',
        ",source,target,weight\n0,1,20,0.5\n1,20,3,2\n",
        "\tsource\ttarget\tweight\n0\t1\t20\t0.5\n1\t20\t3\t2\n",
        "1 20 {'weight': 0.5, 'kind': 'a'}\n20 3 {'kind': 'b', 'weight': np.float64(2.0)}\n",
        ",0,1,2\n0,1,20.0,0.5\n1,20,3.0,2\n",
        '"from" "to" "n"\n"1" 1 20 0.5\n"2" 20 3 2\n',
        f"{1:.18e} {20:.18e} {0.5:.18e}\n{20:.18e} {3:.18e} {2:.18e}\n",
        "timestamp,rating,sender,receiver\n99,0.5,1,20\n99,2,20,3\n",
        "1|20|0.5\n20|3|2\n",
        "u;v;w\n1;20;0,5\n20;3;2\n",
        "1 20 0,5\n20 3 2,0\n",
        "Our graph, as of May\n\n1 20 0.5\n20 3 2\n",
        "Our graph,,\nu,v,w\n1,20,0.5\n20,3,2\n",
        "Our first graph\nsource target weight\n1 20 0.5\n20 3 2\n",
        'from,to,weight,note\n1,20,0.5,"two\n9,9,9,lines\nand\nmore"\n20,3,2,\n',
        "Id,Weight,Target,Source,Label\n0,0.5,20,1,\n1,2,3,20,x\n",
        "%%MatrixMarket matrix coordinate real general\n20 20 2\n1 20 0.5\n20 3 2\n",
    ],
)
def test_format_variants_yield_same_edges(read_edge_text, text):
    assert read_edge_text(text) == [("1", "20", 0.5), ("20", "3", 2)]


@pytest.mark.parametrize(
    ("text", "endpoints"),
    [
        ("5 1000000000000\n", [("5", "1000000000000")]),
        ("007 7\n-7 " + "9" * 30, [("007", "7"), ("-7", "9" * 30)]),
        ("New York\tSão Paulo\n", [("New York", "São Paulo")]),
        ("New\u00a0York,Oslo\n", [("New York", "Oslo")]),
        ('"Paris, TX",NA\n', [("Paris, TX", "NA")]),
        ("%C3%81 D.C.,_US\na b\nc d\n", [("%C3%81", "D.C.,_US"), ("a", "b"), ("c", "d")]),
        ("gi|12 gi|34\n", [("gi|12", "gi|34")]),
        ("0 1 {}\n1 2 {'a': 4, 'b': 1}\n", [("0", "1"), ("1", "2")]),
        ("id,source,target,timestamp\n0,a,b,1700000000\n", [("a", "b")]),
        ("Unnamed: 0,user,item\n0,7,8\n", [("7", "8")]),
        ("1.0 1.5\n2.5 2.0\n", [("1.0", "1.5"), ("2.5", "2.0")]),
        ("hot cold\nstart end\nup down\n", [("hot", "cold"), ("start", "end"), ("up", "down")]),
        ("0,1\nann,bob\n", [("ann", "bob")]),
        ("From To\nann #tag\n", [("ann", "#tag")]),
    ],
)
def test_node_names_are_preserved(read_edge_text, text, endpoints):
    assert read_edge_text(text) == [(*pair, 1) for pair in endpoints]


def test_options_override_format_detection(read_edge_text):
    assert read_edge_text("user,item\nann,pen\n", header=True) == [("ann", "pen", 1)]
    assert read_edge_text("from to\n1 2\n", header=False) == [("from", "to", 1), ("1", "2", 1)]
    assert read_edge_text("id,user,item,n\n7,ann,pen,2\n", columns="item,user,n") == [
        ("pen", "ann", 2)
    ]
    assert read_edge_text("7 ann pen 2\n", columns="1,2") == [("ann", "pen", 1)]
    assert read_edge_text("a,b c,d\n", delimiter="space") == [("a,b", "c,d", 1)]
    assert read_edge_text("1 2 -5 noon\n", weighted=False) == [("1", "2", 1)]


def test_columns_option_allows_spaces_after_commas(read_edge_text):
    assert read_edge_text("who,whom\nann,bob\n", columns="whom, who") == [("bob", "ann", 1)]


def test_integer_and_string_chunks_map_to_same_nodes(read_edge_text, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 8)
    edges = [(str(node), str(node + 1), 1) for node in range(20)] + [("x", "3", 1)]
    assert read_edge_text("".join(f"{source} {target}\n" for source, target, _ in edges)) == edges


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 1\n\n2 3 -1\n", "line 3: the weight is negative"),
        ("1 2 1\n# note\n2 3 nan\n", "line 3: the weight is not a finite number"),
        ("a b inf\nb c 1\n", "line 1: the weight is not a finite number"),
        ("a b NaN\nb c 1\n", "line 1: the weight is not a finite number"),
        ("a b heavy\nb c 1\n", "line 1: the weight is not a finite number"),
        ("source,weight\na,1\n", "an edge needs two columns"),
        ("1;2;1\n2;3;1,250\n", "line 2: the weight is not a finite number"),
        ("1 2\n2 3 4\n", "line 2: expected 2 fields"),
        ("1 2 3\n2 3\n", "line 2: expected 3 fields"),
        ("1\t2\t1\n3\t\t2\n", "line 2: a node name is empty"),
        ("1,2\n,3\n", "line 2: a node name is empty"),
        ("1\n2\n", "line 1: an edge needs two nodes"),
        ("1 2 1 1700000000\n", "cannot determine the weight column"),
        ("id,user,item\n0,7,8\n", "cannot determine the node columns among id, user, item"),
        ("ann #tag\n#tag bob\n", "begin with #"),
        ("# nothing\n", "contains no edges"),
        ("", "contains no edges"),
    ],
)
def test_invalid_file_raises_descriptive_error(read_edge_text, text, message):
    with pytest.raises(InputError, match=message):
        read_edge_text(text)


@pytest.mark.parametrize("title", ["", "Source: census\n\n"])
def test_default_names_above_ragged_rows_are_header(read_edge_text, title):
    text = title + "0,1,2,3\n3,2,0.5,\nfay,4,2,\n4,7,3,hello\n7,1,4,\n"
    expected = [("3", "2", 0.5), ("fay", "4", 2), ("4", "7", 3), ("7", "1", 4)]
    assert read_edge_text(text, columns="0,1,2") == expected


def test_consecutive_integers_above_numeric_columns_are_edge(read_edge_text):
    assert read_edge_text("0 1 2\n1 2 0.5\n") == [("0", "1", 2), ("1", "2", 0.5)]


@pytest.mark.parametrize("header", [None, True])
@pytest.mark.parametrize("title", ["Title", '"Quoted title"', '"A title","draft"', '"A","B",,'])
@pytest.mark.parametrize("row_name", ["{}", '"{}"'])
def test_title_above_r_header_is_skipped(read_edge_text, title, row_name, header):
    expected = [("ann", "pen", 5), ("bob", "ink", 6), ("cy", "cup", 7)]
    rows = [
        f'{row_name.format(number)},"{source}","{target}",{weight}'
        for number, (source, target, weight) in enumerate(expected, 1)
    ]
    assert read_edge_text("\n".join([title, '"user","item","n"', *rows]), header=header) == expected


@pytest.mark.parametrize("title", ["", '"A title","draft"\nData; draft\nReport 2024\n'])
def test_indented_header_above_row_numbers_omits_index_name(read_edge_text, title):
    assert read_edge_text(title + "\tfrom\tto\tn\n0 n298 n449 66.96\n") == [("n298", "n449", 66.96)]


@pytest.mark.parametrize("text", ["from to\n0 1 5\n1 2 7\n", " from to\n 0 1 5\n 1 2 7\n"])
def test_short_header_aligned_with_body_raises_error(read_edge_text, text):
    with pytest.raises(InputError, match="line 2: expected 2 fields"):
        read_edge_text(text)


@pytest.mark.parametrize("header", [None, False])
@pytest.mark.parametrize("preamble", ["", "Our graph, as of May\n"])
def test_boolean_in_first_row_is_not_column_name(read_edge_text, preamble, header):
    text = preamble + "ann,bob,2,true\ncy,dee,3,FALSE\n"
    expected = [("ann", "bob", 2), ("cy", "dee", 3)]
    assert read_edge_text(text, columns="0,1,2", header=header) == expected


@pytest.mark.parametrize("text", ["u,v,flag\nann,bob,true\n", "u,v,true\nann,bob,3\n"])
def test_header_is_detected_above_or_with_boolean(read_edge_text, text):
    assert read_edge_text(text, weighted=False) == [("ann", "bob", 1)]


@pytest.mark.parametrize("title", [("Our", "graph"), ("Report", "2024")])
def test_title_with_field_count_of_header_requires_header_option(read_edge_text, title):
    text = " ".join(title) + "\nleft right\n1 2\n3 4\n5 6\n"
    expected = [("1", "2", 1), ("3", "4", 1), ("5", "6", 1)]
    with pytest.raises(InputError, match=r"line 2: .* pass --header or --no-header: 'left right'"):
        read_edge_text(text)
    assert read_edge_text(text, header=True) == expected
    assert read_edge_text(text, header=False) == [(*title, 1), ("left", "right", 1), *expected]


def test_text_rows_with_recurring_nodes_are_edges(read_edge_text):
    expected = [("ann", "bob", 1), ("bob", "cy", 1), ("1", "2", 1), ("3", "4", 1), ("5", "6", 1)]
    assert read_edge_text("ann bob\nbob cy\n1 2\n3 4\n5 6\n") == expected


def test_quoted_title_above_another_title_is_not_r_header(read_edge_text):
    text = '"A title","draft",,\nOur first graph,,\n10,9,3\n3,10,2\n6,11,4\n'
    assert read_edge_text(text) == [("10", "9", 3), ("3", "10", 2), ("6", "11", 4)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3,NA\n", "line 2: a node is missing"),
        ("u1,7\nu2,8\nnan,9\n", "line 3: a node is missing"),
        ("1,2\n#N/A,3\n", "line 2: a node is missing"),
        ("from,to\n#DIV/0!,2\n1,2\n", "line 2: a node is missing"),
        ("from,to\n-,-\n1,2\n", "line 2: a node is missing"),
        ("ann,7\nbob,None\n", "line 2: a node is missing"),
        ('"1","2"\n"3","NULL"\n', "line 2: a node is missing"),
        ("ann,bob\nbob,NULL\n", 'line 2: .* write it as "NULL"'),
        ("ann\tbob\nbob\t\\N\n", "line 2: a node is missing"),
    ],
)
def test_missing_value_is_not_a_node(read_edge_text, text, message):
    with pytest.raises(InputError, match=message):
        read_edge_text(text)


def test_missing_value_token_among_words_is_a_node(read_edge_text):
    expected = [("NA", "EU", 1), ("null", "None", 1), ("EU", "NULL", 1)]
    assert read_edge_text('NA,EU\nnull,None\nEU,"NULL"\n') == expected


def test_header_of_concatenated_file_is_not_an_edge(read_edge_text):
    assert read_edge_text("src,dst\n1,2\nsrc,dst\n2,3\n") == [("1", "2", 1), ("2", "3", 1)]
