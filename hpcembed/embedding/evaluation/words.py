"""Word analogy and word similarity scores, which match those of gensim."""

from collections import defaultdict
from typing import Any

import numpy as np

from hpcembed.embedding.neighbours import (
    compute_analogy_queries,
    compute_pair_similarities,
    find_nearest_neighbours,
)
from hpcembed.embedding.vectors import Vectors
from hpcembed.embedding.vocabulary.builder import UNKNOWN_INDEX
from hpcembed.readers.delimited.lists import read_analogies, read_similarity_pairs
from hpcembed.readers.files.discovery import Paths
from hpcembed.runtime.devices.base import Device
from hpcembed.runtime.errors import InputError

# The answer is the first of this many neighbours that is not a case variant of a question word.
_CANDIDATES_PER_ANALOGY = 5


class WordEvaluator:
    """Scores the `max_words` most frequent words, case-insensitively unless `match_case`."""

    def __init__(self, vectors: Vectors, max_words: int, match_case: bool) -> None:
        self._vectors = vectors.vectors[:max_words]
        self._fold_case = str if match_case else str.upper
        # The canonical row of a word is the row of its most frequent case variant.
        self._rows_by_word: dict[str, int] = {}
        words = map(self._fold_case, vectors.keys[:max_words].tolist())
        self._canonical_rows = np.array(
            [self._rows_by_word.setdefault(word, row) for row, word in enumerate(words)]
        )

    def score_analogies(self, paths: Paths, encoding: str, device: Device) -> dict[str, Any]:
        """Return the fraction of analogies that are solved, overall and per section."""
        analogies = read_analogies(paths, encoding)
        rows, scored_indices = self._find_known_items(
            [words for _, words in analogies], "analogies", min_count=1
        )
        question_rows, expected_rows = rows[:, :3], rows[:, 3]
        queries = compute_analogy_queries(self._vectors, question_rows)
        neighbour_rows, _ = find_nearest_neighbours(
            self._vectors, queries, question_rows, _CANDIDATES_PER_ANALOGY, device
        )
        candidates = self._canonical_rows[neighbour_rows]
        is_eligible = (candidates[:, :, None] != question_rows[:, None]).all(axis=2)
        is_correct = candidates[np.arange(len(rows)), is_eligible.argmax(axis=1)] == expected_rows

        results_by_section = defaultdict(list)
        for index, result in zip(scored_indices, is_correct, strict=True):
            section, _ = analogies[index]
            results_by_section[section].append(result)
        return {
            "accuracy": float(is_correct.mean()),
            "scored": len(scored_indices),
            "skipped": len(analogies) - len(scored_indices),
            "sections": {
                section: float(np.mean(results)) for section, results in results_by_section.items()
            },
        }

    def score_pairs(self, paths: Paths, encoding: str) -> dict[str, Any]:
        """Return the correlation between the ratings of word pairs and their cosine similarity."""
        from scipy.stats import pearsonr, spearmanr

        pairs = read_similarity_pairs(paths, encoding)
        rows, scored_indices = self._find_known_items(
            [[first, second] for first, second, _ in pairs], "pairs", min_count=2
        )
        similarities = compute_pair_similarities(self._vectors, rows)
        ratings = np.array([rating for _, _, rating in pairs])[scored_indices]
        for name, values in (("ratings", ratings), ("cosine similarities", similarities)):
            if not np.ptp(values):
                raise InputError(
                    f"the {name} of the pairs are all equal to {values[0]:g}, so the correlation "
                    "is undefined"
                )
        return {
            "spearman": float(spearmanr(ratings, similarities).statistic),
            "pearson": float(pearsonr(ratings, similarities).statistic),
            "scored": len(scored_indices),
            "skipped": len(pairs) - len(scored_indices),
        }

    def _find_known_items(
        self, items: list[list[str]], option_name: str, min_count: int
    ) -> tuple[np.ndarray, list[int]]:
        """Return the word rows of the items whose words are all known, and those items' indices."""
        rows = [
            [self._rows_by_word.get(self._fold_case(word), UNKNOWN_INDEX) for word in words]
            for words in items
        ]
        indices = [index for index, item_rows in enumerate(rows) if UNKNOWN_INDEX not in item_rows]
        if len(indices) < min_count:
            raise InputError(
                f"only {len(indices)} of the {len(items):,} {option_name} have vectors for all "
                f"their words; scoring requires at least {min_count}"
            )
        return np.array(rows)[indices], indices
