"""Corpora that are neither plain text files nor lists of words."""

import gzip
import json

import pandas
import pytest
from support.text_files import read_token_lines

import hpcembed
from hpcembed import InputError

DOCUMENTS = pandas.DataFrame({"id": [1, 2], "text": ["the cat sat", "a dog ran, fast"]})
JSON_LINES = DOCUMENTS.to_json(orient="records", lines=True).encode()
LONG_JSON_LINE = json.dumps({"text": "word " * 9999}).encode() + b"\n"


@pytest.mark.parametrize(
    ("name", "content", "format_name"),
    [
        ("corpus.jsonl", JSON_LINES, "JSON Lines"),
        ("wiki_00", b"\xef\xbb\xbf" + JSON_LINES.replace(b"\n", b"\r\n"), "JSON Lines"),
        ("corpus.json.gz", gzip.compress(LONG_JSON_LINE), "JSON Lines"),
        ("tokens.txt", b'["the", "cat"]\n["a", "dog"]\n', "JSON Lines"),
        ("corpus.json", DOCUMENTS.to_json(orient="records", indent=2).encode(), "JSON"),
        ("tokens.json", b'[["hello"], ["a", "dog"]]', "JSON"),
        ("corpus.csv", DOCUMENTS.to_csv(header=False).encode(), "CSV"),
        ("corpus.TSV.gz", gzip.compress(DOCUMENTS.to_csv(sep="\t").encode()), "TSV"),
        ("part-00000", DOCUMENTS.to_csv().encode(), "CSV"),
        ("reviews.txt", b"stars\treview_text\n5\tvery good\n", "TSV"),
        ("corpus.parquet", DOCUMENTS.to_parquet(), "Parquet"),
        ("dump.xml", b'<?xml version="1.0"?>\n<page>the cat</page>', "XML"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("max_words", [None, 1])
def test_structured_corpus_raises_error_that_names_its_format(
    tmp_path, name, content, format_name, max_words
):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} is an? {format_name} .* must be plain text"):
        hpcembed.Word2Vec(device="cpu", max_words=max_words).fit(tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("lines.csv", "the cat sat\na dog ran\n"),
        ("lines.tsv", "the cat, a dog\n"),
        ("walks.txt", "1\t2\t3\n2\t3\t1\n"),
        ("notes.txt", "[1] the text, {as} quoted\n"),
        ("wiki_00", '<doc id="1">\nthe cat sat\n</doc>\n'),
        ("wiki.txt", "[[1990]] was a year\n"),
        ("book.txt", "title,author\nthe cat sat\n"),
        ("quote.txt", '"Yes," he said\n'),
    ],
)
def test_plain_text_that_resembles_another_format_is_read(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_token_lines(tmp_path) == [line.split() for line in text.splitlines()]


@pytest.mark.parametrize(
    "corpus",
    [
        ["the cat sat", "a dog ran."],
        ("see example.com", "the cat sat", "word " * 999),
        ["the", "cat", "sat"],
        "the cat sat",
        DOCUMENTS["text"],
        DOCUMENTS["text"].to_numpy(),
    ],
    ids=["list", "tuple", "words", "string", "series", "array"],
)
def test_unsplit_sentences_raise_error_that_advises_splitting(corpus):
    with pytest.raises(InputError, match=r"must be a list of words.* split"):
        hpcembed.Word2Vec(device="cpu").fit(corpus)


@pytest.mark.parametrize("corpus", ["corpus", "my corpus.txt", ["data/my corpus", "b.txt"]])
def test_missing_paths_are_not_mistaken_for_sentences(corpus):
    with pytest.raises(InputError, match="no such file"):
        hpcembed.Word2Vec(device="cpu").fit(corpus)


def test_glob_pattern_with_a_space_is_not_mistaken_for_a_sentence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my corpus").mkdir()
    (tmp_path / "my corpus" / "part-0").write_text("cat dog\n")
    estimator = hpcembed.Word2Vec(device="cpu", min_count=1, sample=0)
    assert sorted(estimator.fit("my corpus/part-*")) == ["cat", "dog"]
