"""Identification of the algorithm that trained stored vectors."""

from typing import Any

_ALGORITHM_BY_UNIQUE_OPTION = {"min_count": "word2vec", "order": "line", "walk_length": "node2vec"}


def identify_algorithm(params: dict[str, Any]) -> str:
    """Return the name of the algorithm that trained the vectors with these `/params`.

    The options take precedence, because a stored `algorithm` may be the name of a user's subclass.
    """
    names = (name for option, name in _ALGORITHM_BY_UNIQUE_OPTION.items() if option in params)
    return next(names, params.get("algorithm", "word2vec"))
