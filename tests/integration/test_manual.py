"""The manual: its examples run on small files, the README's type-checks, and its links resolve."""

import gzip
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
from support import datasets
from support.processes import build_environment, run_command, run_python

import hpcembed

REPOSITORY_ROOT = Path(__file__).parents[2]
README = REPOSITORY_ROOT / "README.md"
PAGES = [README, *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"^(<!-- not run.*\n)?```(sh|python)\n((?s:.*?))^```", re.M)
LINK_PATTERN = re.compile(r"\]\(([\w./-]*)(?:#([\w-]+))?\)")
WORDS = ["france", "spain", "navy", "army", "man", "king", "woman", "queen"]
# The names that the Python examples use without defining them.
PYTHON_PRELUDE = """
import pathlib, numpy, scipy.sparse, hpcembed
X = numpy.random.default_rng(0).normal(size=(300, 4))
y = (X[:, 0] > 0).astype(int)
X_valid, y_valid = X[:50] + 1, y[:50]
scipy_sparse_matrix = scipy.sparse.eye_array(20, k=1)
"""
# Edits that each introduce one mistake into the README's example, and mypy's expected error code.
README_MUTATIONS = [
    ("hpcembed.Word2Vec(", "hpcembed.Word2vec(", "attr-defined"),
    (".most_similar(", ".most_simliar(", "attr-defined"),
    ('model="skipgram"', 'modle="skipgram"', "call-arg"),
    ('model="skipgram"', 'model="skip-gram"', "arg-type"),
    ("dim=8", 'dim="8"', "arg-type"),
    ("(embed=", "(embedd=", "call-arg"),
    ("(embed=", '(rounds="9", embed=', "arg-type"),
    ('"late")', '"late", weights="w")', "call-arg"),
    ("10**6)", "[10**6])", "call-overload"),
]


def extract_examples(page, language):
    """Return the concatenated code blocks in `language`, except those marked `not run`."""
    blocks = CODE_BLOCK_PATTERN.findall(page.read_text())
    return "".join(code for marker, tag, code in blocks if tag == language and not marker)


def has_examples(page):
    return bool(extract_examples(page, "sh") or extract_examples(page, "python"))


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """Return a directory with a small version of every file that the examples read."""
    directory = tmp_path_factory.mktemp("manual")
    for name in ("corpus", "demo", "edges", "flights", "parts"):
        (directory / name).mkdir()
    sentences = np.random.default_rng(0).choice(WORDS, (3000, 12))
    text = datasets.write_sentences(directory / "demo/speeches.txt", sentences).read_bytes()
    (directory / "more.txt").write_bytes(text)
    (directory / "corpus/a.txt.gz").write_bytes(gzip.compress(text))
    (directory / "questions-words.txt").write_text("man king woman queen\n")
    (directory / "wordsim353.tsv").write_text("man\tking\t5\nnavy\tarmy\t8\nspain\tqueen\t2\n")
    edges = datasets.make_community_edges(community_count=4, community_size=10)
    for name in ("edges.txt", "edges/a", "train-edges.txt", "test-edges.txt"):
        datasets.write_sentences(directory / name, edges)
    datasets.write_sentences(directory / "labels.txt", [(node, node[0]) for node, _ in edges])

    runpy.run_path(str(REPOSITORY_ROOT / "data/prepare.py"))["write_flights"](directory / "demo")
    for path in directory.glob("demo/*.csv"):
        pandas.read_csv(path)[:1200].to_csv(path, index=False)
    shutil.copy(directory / "demo/visits.csv", directory)
    flights = pandas.read_csv(directory / "demo/flights-train.csv")
    flights.insert(0, "remarks", list(map(" ".join, sentences[: len(flights)])))
    for name in ("train.csv", "valid.csv", "new.csv", "flights/a.csv.gz"):
        flights.to_csv(directory / name, index=False)
    flights.to_parquet(directory / "parts/a.parquet")
    dated_flights = flights.assign(Prüfung="01/02/2024")[["Prüfung", *flights]]
    dated_flights.to_csv(directory / "export.csv", sep=";", index=False, encoding="cp1252")

    datasets.make_random_vectors(dim=128, keys=WORDS).save(directory / "words.h5")
    nodes = sorted({*flights["tailnum"], *np.ravel(edges).tolist()})
    datasets.make_random_vectors(keys=nodes).save(directory / "nodes.h5")
    hpcembed.BoostedTreesClassifier(rounds=2).fit(flights, "late").save(directory / "model.h5")
    return directory


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, input_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(input_directory, tmp_path / "files"))
    shell_code = extract_examples(page, "sh")
    process = run_command(["bash", "-ex", "-c", shell_code], build_environment(), timeout=280)
    assert process.returncode == 0, process.stderr
    python_code = extract_examples(page, "python")
    process = run_python("-c", PYTHON_PRELUDE + python_code if python_code else "", timeout=280)
    assert process.returncode == 0, process.stderr


def test_mypy_accepts_the_readme_example_and_rejects_mistakes(tmp_path, monkeypatch):
    example = extract_examples(README, "python")
    sources = {
        "readme": example,
        "public_names": f"from hpcembed import {', '.join(hpcembed.__all__)}\n",
    }
    expected_errors = set()
    for index, (original, replacement, error_code) in enumerate(README_MUTATIONS):
        assert example.count(original) == 1, f"update README_MUTATIONS: {original}"
        sources[f"mutation_{index}"] = example.replace(original, replacement)
        expected_errors.add((f"mutation_{index}", error_code))
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text(source)

    monkeypatch.chdir(REPOSITORY_ROOT)  # where mypy finds the package and its configuration
    flags = ["--follow-imports=silent", "--no-implicit-reexport", "--cache-dir=/dev/null"]
    process = run_python("-m", "mypy", *flags, *tmp_path.glob("*.py"), timeout=280)
    errors = re.findall(r"(\w+)\.py:\d+: error: .*\[([\w-]+)\]$", process.stdout, re.M)
    assert set(errors) == expected_errors, process.stdout + process.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_a_page_and_a_heading(page):
    for target, anchor in LINK_PATTERN.findall(page.read_text()):
        target_text = (page.parent / (target or page.name)).read_text()
        headings = re.findall(r"^#+ (.*)", target_text, re.M)
        anchors = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
        assert anchor in ["", *anchors], f"{target}#{anchor}"
