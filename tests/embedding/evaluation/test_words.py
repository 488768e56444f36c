"""Analogy and word similarity scores, compared with gensim."""

import numpy as np
import pytest
from support.datasets import convert_to_gensim, make_random_vectors, write_sentences

from hpcembed import evaluate

# Some words have two case variants, and the last ten are excluded by commonest=80.
KEYS = [f"w{row}" for row in range(40)] + [f"W{row}" for row in range(20, 70)]


@pytest.mark.parametrize("match_case", [False, True])
def test_analogy_scores_match_gensim(tmp_path, device, match_case):
    vectors = make_random_vectors(keys=KEYS, dim=3)
    rng = np.random.default_rng(0)
    questions = [rng.choice([*KEYS, "unknown"], 4).tolist() for _ in range(4000)]
    lines = [[": one"], *questions[:999], [": two"], *questions[999:]]
    path = write_sentences(tmp_path / "questions", lines)
    reference = convert_to_gensim(vectors)
    expected_accuracy, sections = reference.evaluate_word_analogies(path, 80, not match_case)
    options = {"commonest": 80, "match_case": match_case, "device": device}
    scores = evaluate(vectors, analogies=path, **options)["analogies"]
    sizes = [len(section["correct"]) + len(section["incorrect"]) for section in sections]
    assert scores["accuracy"] == expected_accuracy > 0
    assert (scores["scored"], scores["skipped"]) == (sizes[-1], 4000 - sizes[-1])
    assert scores["sections"]["two"] == len(sections[1]["correct"]) / sizes[1]


def test_pair_scores_match_gensim(tmp_path):
    vectors = make_random_vectors(keys=KEYS)
    rng = np.random.default_rng(0)
    rows = [[*rng.choice([*KEYS, "unknown"], 2), str(rng.integers(9))] for _ in range(200)]
    path = tmp_path / "pairs"
    body = "".join("\t".join(row) + "\n" for row in rows)
    path.write_text("# rated\nWord 1\tWord 2\tmean\n" + body)
    pearson, spearman, percent_unknown = convert_to_gensim(vectors).evaluate_word_pairs(path)
    scores = evaluate(vectors, pairs=path)["pairs"]
    assert scores["pearson"] == pytest.approx(pearson[0], abs=1e-6)
    assert scores["spearman"] == pytest.approx(spearman[0], abs=1e-3)  # ties at a similarity of 1
    assert scores["skipped"] == round(2 * percent_unknown)
