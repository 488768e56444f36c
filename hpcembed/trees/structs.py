"""The constants, structs and array bundles that the tree kernels share.

CUDA sources get the constants and structs from `generate_cuda_header`, so each is declared once.

Nodes are indexed in order of creation: the root is 0, and split k creates the nodes 2k - 1 and 2k,
which are sibling pair k. Pair 0 is the root. A histogram is built only for the smaller child of
pair k (by Hessian sum), in slot k. Histogram subtraction gives its sibling's, in the parent's slot.

Kernels work on columns, which data/feature_map.py derives from the features of the table.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpcembed.runtime.compilation.codegen import StructRegistry, format_constants
from hpcembed.runtime.devices.base import Array

COLUMNS_PER_GROUP = 32  # the bins of a row are stored in groups, with one column per GPU lane
MAX_BINS = 256  # bin 0 holds missing values, and the other bins hold values in ascending order
UNSAMPLED_BIN = MAX_BINS - 1  # a temporary mark in a column that does not use all bins
BITSET_WORDS = MAX_BINS // 32  # uint32 words that hold one bit per bin
GRADIENT_INDEX = 0  # on the last axis of gradient pairs and of histograms
HESSIAN_INDEX = 1
MIN_GAIN = 1e-6

# Gradients are quantized to integers, whose sums are exact in any order and for any rank count.
# The unit makes their mean magnitude about 2^MEAN_GRADIENT_BITS, so that a GPU's 32-bit partial
# sums rarely overflow, unless the largest would then exceed 2^MAX_GRADIENT_BITS.
MEAN_GRADIENT_BITS = 22
MAX_GRADIENT_BITS = 30
EXPONENT_COUNT = 256  # values of the exponent field of a float32

# A column's type is CATEGORICAL, or else its monotone constraint: 1, -1, or 0 for none.
CATEGORICAL = 2
CATEGORY_SET_OFFSET = 2  # see PREDICT_NODE
TRUNCATION_LEVEL = 32  # LambdaMART uses the pairs with a row in this many top positions of a query

# Launch geometry that a CUDA kernel and its launcher must agree on.
HISTOGRAM_SHARED_COUNTERS = MAX_BINS * 2 * COLUMNS_PER_GROUP  # int32 counters per block
SCAN_WARPS_PER_BLOCK = 4
PARTITION_BLOCK_SIZE = 512
PARTITION_ROWS_PER_THREAD = 8
EXACT_BLOCK_SIZE = 128
EXACT_CHUNK_LENGTH = 1024
PREDICT_BLOCK_SIZE = 64

_registry = StructRegistry()
_BITSET = np.dtype(("u4", (BITSET_WORDS,)))

# Sums of quantized gradients and Hessians, such as one bin of a histogram.
GRADIENT_SUMS = _registry.declare_struct(
    "GradientSums", {"gradient": "i8", "hessian": "i8"}, alignment=16
)

# The part of a node that routing reads, which a GPU fetches with one load.
NODE_HEADER = _registry.declare_struct(
    "NodeHeader",
    {
        "column": "i4",
        "left": "i4",  # the left child, or 0 in a leaf; the right child is left + 1
        "threshold_bin": "u1",  # bins 1 to threshold_bin go left
        "missing_left": "u1",
        "smaller_side": "u1",  # 0 if the left child is the smaller child, else 1
        "is_categorical": "u1",
        "value": "f4",  # the leaf weight times the learning rate
    },
    alignment=16,
)

NODE = _registry.declare_struct(
    "Node",
    {
        "header": NODE_HEADER,
        "gain": "f4",
        "cover": "f4",
        "threshold": "f4",  # in a sorted column, values below it go left
        "split_order": "i4",  # the number of splits that best-first growth makes before this one
        "sums": GRADIENT_SUMS,
        "lower_bound": "f8",  # of the leaf weights in this subtree
        "upper_bound": "f8",
        "right_bitset": _BITSET,  # the bins that go right
    },
    alignment=16,
)

NODE_RANGE = _registry.declare_struct("NodeRange", {"start": "i4", "stop": "i4"})

# The parent's local rows reserve a range of `Workspace.row_indices`. The rows of the smaller child
# are listed at the start of that range.
SIBLING_PAIR = _registry.declare_struct(
    "SiblingPair",
    {
        "list_start": "i4",
        "row_count": "i4",  # of the parent, on this rank
        "smaller_child": "i4",
        "parent_slot": "i4",  # the slot of the parent's histogram
        "parent": "i4",
    },
)

# A split without its bitset, which numerical splits need not write.
SPLIT_CANDIDATE = _registry.declare_struct(
    "SplitCandidate",
    {
        "left_gradient": "i8",
        "left_hessian": "i8",
        "gain": "f8",  # 0 means that there is no valid split
        "column": "i4",
        "threshold": "f4",  # the last bin on the left or, in a sorted column, a value
        "missing_left": "i4",
        "node": "i4",  # only exact.cu reads it
    },
)

SPLIT = _registry.declare_struct("Split", {"candidate": SPLIT_CANDIDATE, "right_bitset": _BITSET})

# A split's request to be inserted into the queue of best-first growth.
QUEUE_INSERTION = _registry.declare_struct(
    "QueueInsertion", {"position": "i4", "gain_bits": "i4"}, alignment=8
)

TRAIN_PARAMS = _registry.declare_struct(
    "TrainParams",
    {
        "l1": "f8",
        "l2": "f8",
        "min_gain": "f8",
        "min_child_weight": "f8",
        "min_child_samples": "f8",  # 0 if rows are not counted
        "learning_rate": "f8",
        "max_step": "f8",  # the maximum absolute leaf weight, before the learning rate
        "subsample": "f8",
        "gradient_unit": "f8",  # the value of a quantized gradient of 1 in the current tree
        "hessian_unit": "f8",
        "headroom": "i8",  # the bits that the units reserve for the integer weight of a row
    },
)

# The entries of one sorted column in one node.
SEGMENT = _registry.declare_struct(
    "Segment", {"start": "i8", "length": "i8", "column": "i8", "node": "i8"}
)

PREDICT_NODE = _registry.declare_struct(
    "PredictNode",
    {
        "feature": "i4",  # -1 in a leaf
        "left": "i4",  # an index into the nodes of all trees
        "threshold_or_value": "f4",
        # 0 or 1 or, for a categorical split, CATEGORY_SET_OFFSET plus the index of its set.
        "missing_left_or_set": "i4",
    },
    alignment=16,
)

# The categories that go right. Bit i of `bitset` is for the code `first_code + i`.
CATEGORY_SET = _registry.declare_struct("CategorySet", {"first_code": "u4", "bitset": _BITSET})


def generate_cuda_header() -> str:
    """Return CUDA declarations of this module's structs and upper-case int and float constants."""
    return f"{format_constants(globals())}\n{_registry.format_structs()}"


@dataclass(frozen=True)
class NodeRange:
    """The nodes of one level of a tree."""

    start: int
    stop: int

    @staticmethod
    def from_record(record: np.ndarray) -> "NodeRange":
        """Convert a host array that holds one NODE_RANGE, in the layout of either device."""
        return NodeRange(*record.view(NODE_RANGE).item())

    @property
    def node_count(self) -> int:
        return self.stop - self.start

    @property
    def pairs(self) -> slice:
        """The indices of the sibling pairs that the nodes form."""
        return slice((self.start + 1) // 2, (self.stop + 1) // 2)


@dataclass(frozen=True)
class Level(NodeRange):
    """The host's view of a level. Kernels read `TreeState.frontier`, which may have fewer nodes."""

    column_mask: Array  # uint8 (columns): 1 for the sampled columns
    is_last: bool


class ColumnExtremes(NamedTuple):
    """The extreme values of each column in some subsets of the rows, or NaN if all are missing."""

    minima: np.ndarray  # float32 (subsets, columns)
    maxima: np.ndarray


@dataclass
class BinnedMatrix:
    """Bin indices in two layouts: histogram building reads rows, and routing reads columns."""

    by_row: Array  # uint8 (groups, rows, COLUMNS_PER_GROUP)
    by_column: Array  # uint8 (columns, rows)
    bin_offsets: Array  # int32 (columns + 1): the first bin of each column in a histogram
    column_offset: int = 0  # the global index of the first local column


@dataclass
class Histograms:
    """The histogram slots of the current tree."""

    sums: Array  # int64 (slots, bins of all columns, 2)
    cumulative_costs: Array  # int64 (sibling pairs of a level): scratch space for load balancing


@dataclass
class HistogramView:
    """The histograms to scan for splits: `column_count` columns for each node of a level.

    By default these are the columns from `column_offset` on, and `bin_offsets` index a node's slot.
    With `elected_columns`, each node has different columns, and `bin_offsets` index slot 0.
    """

    sums: Array  # int64 (slots, bins, 2)
    bin_offsets: Array  # int32 (column_count + 1), or (nodes * column_count + 1) if elected
    column_count: int
    column_offset: int = 0
    elected_columns: Array | None = None  # int32 (nodes * column_count); -1 is skipped
    row_fraction: float = 1.0  # of all rows in `sums`; scales min_gain and the minima of a child
    row_counts: Array | None = None  # the histograms of `Workspace.row_indicators`, like `sums`


@dataclass
class SortedColumns:
    """The non-missing values of some columns, ordered by column, then by node, then by value."""

    values: Array  # float32 (entries)
    rows: Array  # int32 (entries)
    segments: Array  # SEGMENT


class SegmentSchedule(NamedTuple):
    """A division of the segments of `SortedColumns` into tasks, each for a thread or a warp."""

    task_count: int
    # CPU: the first segment of each task, and then the segment count.
    # CUDA: for each segment, the number of tasks in it and in all earlier segments.
    boundaries: Array


class PackedEnsemble(NamedTuple):
    """Trained trees on a device, in the form that the prediction kernel reads."""

    nodes: Array  # PREDICT_NODE
    roots: Array  # int32 (trees)
    category_sets: Array  # CATEGORY_SET


@dataclass
class TreeState:
    """The tree that the current round grows for one output, and its inputs."""

    output_index: int
    gradients: Array  # float32 (rows, 2): gradient and Hessian
    exponent_counts: Array  # int64 (2, EXPONENT_COUNT): of all ranks' gradients and Hessians
    margins: Array  # float32 (rows)
    nodes: Array  # NODE
    frontier: Array  # NODE_RANGE (1): the deepest level, so its `stop` is the node count
    postprocessed_nodes: np.ndarray | None = None  # set if the host pruned or refitted the tree


@dataclass
class Workspace:
    """The parameters and buffers for growing a tree, which all trees reuse."""

    train_params: Array  # TRAIN_PARAMS (1)
    column_types: Array  # int8 (columns)
    has_categories: bool
    row_offset: int  # the global index of the first local row
    integer_weights: Array | None  # float32 (rows)
    rng_key: Array  # int64 (1): of the current round
    quantized_gradients: Array  # int32 (rows, 2)
    root_sums: Array  # int64 (2): the sum of `quantized_gradients`
    row_nodes: Array  # unsigned (rows): the node that each row has reached
    row_indices: Array  # int32 (rows): the row lists of the smaller children
    sibling_pairs: Array  # SIBLING_PAIR
    # int32 (sibling pairs). It is not a field of SIBLING_PAIR because GPU atomics are faster on
    # contiguous counters.
    smaller_row_counts: Array
    best_splits: Array  # SPLIT (nodes of a level); all gains are 0 between levels
    split_queue: Array  # float32 (max_leaves - 1): gains in best-first order; empty without a limit
    queue_insertions: Array  # QUEUE_INSERTION (nodes of a level): scratch space
    # A rank that has all columns routes rows by their bins. Otherwise, the rank that has a split's
    # column sets a bit for each row that does not take the default direction (of missing values).
    bins_by_column: Array | None  # uint8 (columns, rows)
    non_default_bits: Array | None  # uint32 (rows / 32)
    # int32 (rows, 2), only with min_child_samples. It is the pair (0, 1) for each sampled row with
    # a positive weight, and zeros otherwise, so the histogram kernels can count those rows.
    row_indicators: Array | None
    # int64 (columns, words), only with interaction constraints. The words from 1 on have a bit for
    # each group that lists the column. An input column that no group lists is a group by itself,
    # and its columns have a unique non-zero id in word 0.
    column_groups: Array | None

    @property
    def has_constraints(self) -> bool:
        """Whether splitters must check min_child_samples or interaction constraints."""
        return self.row_indicators is not None or self.column_groups is not None

    @property
    def group_word_count(self) -> int:
        return 0 if self.column_groups is None else self.column_groups.shape[1]

    @property
    def routing_data(self) -> Array:
        """The array that determines each row's side of a split."""
        return self.bins_by_column if self.non_default_bits is None else self.non_default_bits
