"""The options of word2vec, LINE and node2vec."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from hpcembed.readers.options import EdgeListOptions, TextOptions
from hpcembed.runtime.errors import InputError
from hpcembed.runtime.options import FilePath, TrainingOptions, declare_option

DEFAULT_NEGATIVE_COUNT = 5

MergeRule = Literal["curvature", "mean"]


class TrainedVectors(Protocol):
    """A `Vectors` object. Importing that class would import NumPy."""

    def to_result(self) -> Any: ...


def _serialize_init(init: Any) -> str | None:
    if isinstance(init, str | os.PathLike):
        return None
    if not (hasattr(init, "vectors") and hasattr(init, "to_result")):
        raise InputError(
            f"init must be a path or the Vectors that fit returns, not {type(init).__name__}"
        )
    return "<vectors in memory>"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EmbeddingOptions(TrainingOptions):
    """The options that all embedding models share."""

    dim: int = declare_option(128, "Vector dimension.", minimum=1, maximum=1024, inherited=True)
    noise_exponent: float = declare_option(
        0.75,
        "Negative samples are drawn in proportion to their count or degree raised to this power. "
        "0 gives a uniform distribution.",
        minimum=-10,
        maximum=10,
        inherited=True,
    )
    epochs: int = declare_option(5, "Number of passes over the input.", minimum=1)
    learning_rate: float | None = declare_option(
        None,
        "Initial learning rate. By default 0.05 for CBOW and 0.025 for other models.",
        exclusive_minimum=0,
        inherited=True,
        coupled_with=("model",),
    )
    min_learning_rate: float = declare_option(
        1e-4, "Final learning rate, reached by linear decay.", minimum=0, inherited=True
    )
    init: FilePath | TrainedVectors | None = declare_option(
        None,
        "Vectors from which to continue training. New keys are added.",
        flag_type=Path | None,
        serialize=_serialize_init,
    )
    snapshot_every: int | None = declare_option(
        None, "Interval in epochs at which to save a snapshot of the vectors.", minimum=1
    )
    snapshot_path: FilePath | None = declare_option(
        None,
        "Base path of snapshots: NAME.h5 gives NAME.epoch-N.h5. On the command line, the default "
        "is the output path.",
    )
    merge: MergeRule = declare_option(
        "curvature", "Rule that combines the updates of several ranks.", inherited=True
    )
    rounds_per_epoch: int | None = declare_option(
        None,
        "Number of rounds per epoch; ranks merge their updates after each. The default depends on "
        "the rank count and the input size.",
        minimum=1,
    )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Word2VecOptions(TextOptions, EmbeddingOptions):
    """The options of word2vec."""

    model: Literal["cbow", "skipgram"] = declare_option(
        "cbow",
        "Model architecture. cbow predicts a word from the mean of its context words, and skipgram "
        "from each context word.",
        inherited=True,
    )
    window: int = declare_option(
        5, "Maximum distance to a context word.", minimum=1, maximum=10_000, inherited=True
    )
    negative: int | None = declare_option(
        None,
        f"Number of negative samples per position. By default {DEFAULT_NEGATIVE_COUNT}, or 0 with "
        "hierarchical softmax.",
        minimum=0,
        maximum=1000,
        inherited=True,
        coupled_with=("hs",),
    )
    hs: bool = declare_option(
        False,
        "Use hierarchical softmax instead of negative sampling.",
        inherited=True,
        coupled_with=("negative",),
    )
    sample: float = declare_option(
        1e-4,
        "Words with a higher relative frequency are subsampled. 0 disables subsampling.",
        minimum=0,
        maximum=1,
        inherited=True,
    )
    min_count: int = declare_option(
        5, "Minimum count of a word in the vocabulary.", minimum=1, inherited=True
    )
    normalize: bool = declare_option(
        False, "Convert the text to lower case and remove its punctuation.", inherited=True
    )
    max_words: int | None = declare_option(
        None, "Maximum number of words to read from the start of the corpus.", minimum=1
    )
    vocabulary: FilePath | None = declare_option(
        None, "File that fixes the vocabulary: a result, or a list of words and counts."
    )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GraphOptions(EdgeListOptions, EmbeddingOptions):
    """The options that all graph embedding models share."""

    directed: bool | None = declare_option(
        None,
        "Treat each edge as directed from source to target. By default, only the edges of a "
        "directed NetworkX graph are.",
        inherited=True,
    )
    negative: int = declare_option(
        DEFAULT_NEGATIVE_COUNT,
        "Number of negative samples per node pair.",
        minimum=1,
        maximum=1000,
        inherited=True,
    )
    hold_out: float = declare_option(
        0.0,
        "Fraction of the connected node pairs to exclude from training, for evaluating link "
        "prediction.",
        minimum=0,
        maximum=0.9,
    )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LineOptions(GraphOptions):
    """The options of LINE."""

    order: Literal[1, 2, "both"] = declare_option(
        "both",
        "Order of proximity. 1 gives similar vectors to adjacent nodes, and 2 to nodes with the "
        "same neighbours. both trains half of the dimensions with each order.",
        inherited=True,
    )
    samples: int | None = declare_option(
        None,
        "Total number of edges to sample, over all epochs. The default depends on the graph size.",
        minimum=1,
    )
    hops: int | None = declare_option(
        None,
        "Maximum number of steps between the nodes of a training pair. The default is higher for "
        "sparser graphs.",
        minimum=1,
        maximum=100,
        inherited=True,
    )
    shard_tables: bool | None = declare_option(
        None,
        "Partition the embedding tables across the ranks instead of replicating them. By default, "
        "only if replicas would not fit in memory.",
    )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Node2VecOptions(GraphOptions):
    """The options of node2vec."""

    p: float = declare_option(
        1.0,
        "Return parameter. A step back to the previous node has weight 1/p.",
        minimum=1e-9,
        maximum=1e9,
        inherited=True,
    )
    q: float = declare_option(
        1.0,
        "In-out parameter. A step to a node that is not a neighbour of the previous node has "
        "weight 1/q.",
        minimum=1e-9,
        maximum=1e9,
        inherited=True,
    )
    walks: int = declare_option(
        16, "Number of walks per node in each epoch.", minimum=1, inherited=True
    )
    walk_length: int = declare_option(
        40, "Number of nodes in a walk.", minimum=2, maximum=100_000, inherited=True
    )
    window: int = declare_option(
        5, "Maximum distance to a context node.", minimum=1, maximum=10_000, inherited=True
    )
    sample: float = declare_option(
        0.0,
        "Nodes with a higher fraction of the visits are subsampled. 0 disables subsampling.",
        minimum=0,
        maximum=1,
        inherited=True,
    )
