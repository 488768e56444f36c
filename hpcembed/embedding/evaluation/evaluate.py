"""The entry point that runs the requested evaluations."""

from typing import Any

from hpcembed.embedding.evaluation.bipartite import prefix_labelled_nodes
from hpcembed.embedding.evaluation.nodes import (
    read_edge_rows,
    score_link_prediction,
    score_node_classification,
)
from hpcembed.embedding.evaluation.options import EvaluationOptions
from hpcembed.embedding.evaluation.words import WordEvaluator
from hpcembed.embedding.vectors import Vectors
from hpcembed.readers.delimited.lists import read_labels
from hpcembed.readers.edges.sides import has_sides
from hpcembed.runtime.devices.base import limit_blas_threads
from hpcembed.runtime.devices.selection import select_local_device
from hpcembed.runtime.distributed.mpi import Communicator
from hpcembed.runtime.errors import InputError
from hpcembed.runtime.keywords import check_function_keywords
from hpcembed.runtime.option_values import convert_path
from hpcembed.runtime.options import FilePath, document_options, validate_options


@check_function_keywords(EvaluationOptions)
@document_options(EvaluationOptions)
def evaluate(vectors: Vectors | FilePath, **options: Any) -> dict[str, dict[str, Any]]:
    """Score vectors on analogies, word similarity, node classification or link prediction.

    Test items that contain a key without a vector are skipped.

    Parameters
    ----------
    vectors : Vectors, str or path-like
        The vectors, or a file that `Vectors.load` reads.
    {options}

    Returns
    -------
    dict of str to dict
        One entry for each task that has test data. Each has the item counts "scored" and
        "skipped", and these metrics:

        - "analogies": "accuracy", and the accuracy per section in "sections".
        - "pairs": the correlation coefficients "spearman" and "pearson".
        - "labels": "micro_f1" and "macro_f1".
        - "links": "auc" and "average_precision".
    """
    return _run_evaluations(vectors, validate_options(EvaluationOptions(**options)))


def _run_evaluations(
    source: Vectors | FilePath, options: EvaluationOptions
) -> dict[str, dict[str, Any]]:
    threads = options.threads or Communicator().get_core_count()
    vectors = (
        source if isinstance(source, Vectors) else Vectors.load(convert_path("vectors", source))
    )
    scores = {}
    if options.analogies or options.pairs:
        evaluator = WordEvaluator(vectors, options.commonest, options.match_case)
        if options.analogies:
            device = select_local_device(options.device)
            scores["analogies"] = evaluator.score_analogies(
                options.analogies, options.encoding, device
            )
        if options.pairs:
            scores["pairs"] = evaluator.score_pairs(options.pairs, options.encoding)
    if options.labels:
        node_labels = read_labels(options.labels, options.encoding)
        if has_sides(vectors.keys, vectors.params):
            node_labels = prefix_labelled_nodes(node_labels, options.labels, vectors, options)
        with limit_blas_threads():
            scores["labels"] = score_node_classification(vectors, node_labels, options, threads)

    test_edges = vectors.held_out
    if options.links:
        test_edges = read_edge_rows(options.links, vectors, options, threads)
    if test_edges is not None and len(test_edges):
        known_edges = None
        if options.graph:
            known_edges = read_edge_rows(options.graph, vectors, options, threads)
        scores["links"] = score_link_prediction(vectors, test_edges, known_edges, options.seed)
    if not scores:
        raise InputError("there is nothing to score: specify analogies, pairs, labels or links")
    return scores
