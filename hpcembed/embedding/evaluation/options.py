"""The options of `evaluate`."""

from dataclasses import dataclass
from typing import Literal

from hpcembed.readers.options import EdgeListOptions
from hpcembed.runtime.options import FilePath, declare_option


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EvaluationOptions(EdgeListOptions):
    """The test sets of an evaluation, and how they are scored."""

    analogies: FilePath | None = declare_option(
        None, "File of analogies, with four words per line: a is to b as c is to d."
    )
    pairs: FilePath | None = declare_option(
        None, "File of word pairs, with two words and a similarity rating per line."
    )
    labels: FilePath | None = declare_option(
        None, "File for node classification, with a node and its labels per line."
    )
    label_side: Literal["auto", "source", "target"] = declare_option(
        "auto", "Side of a bipartite graph to which the plain IDs in labels belong."
    )
    links: FilePath | None = declare_option(
        None,
        "File of test edges for link prediction, which were excluded from training. By default, "
        "the held-out edges stored with the vectors.",
    )
    graph: FilePath | None = declare_option(
        None,
        "File of edges that link prediction excludes from its random pairs. By default, it "
        "excludes the edges that the vectors were trained on.",
    )
    commonest: int = declare_option(
        300_000, "Number of most frequent words that analogies and word pairs use.", minimum=1
    )
    match_case: bool = declare_option(
        False, "Match the words of analogies and word pairs case-sensitively."
    )
    train_share: float = declare_option(
        0.5,
        "Fraction of the labelled nodes that the classifier is trained on.",
        exclusive_minimum=0,
        maximum=1,
    )
    splits: int = declare_option(
        5, "Number of random train/test splits that classification is averaged over.", minimum=1
    )
    normalize: bool = declare_option(
        True, "Scale the vectors to unit length before node classification."
    )
