"""The interface of split finding."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from hpcembed.runtime.context import ExecutionContext
from hpcembed.trees.data.feature_map import FeatureMap
from hpcembed.trees.structs import BinnedMatrix, Level, TreeState, Workspace


class Splitter(Protocol):
    """A method of finding splits on some of the columns."""

    def reserve_buffers(self, level: Level) -> None:
        """Grow the buffers to the size that `level` needs."""

    def update_best_splits(self, workspace: Workspace, tree: TreeState, level: Level) -> None:
        """Replace each entry of `workspace.best_splits` for which this rank finds a higher gain.

        This is collective over the ranks that hold other rows of the same columns.
        """

    def mark_non_default_rows(self, workspace: Workspace, tree: TreeState) -> None:
        """Set the bits of `workspace.non_default_bits` for the new splits on the local columns."""


@dataclass
class SplitterSet:
    """The splitters of one rank, and how the table is distributed among the ranks."""

    splitters: list[Splitter]  # in the order of their columns
    feature_map: FeatureMap
    cuts: np.ndarray  # bin b + 1 of a binned column starts at cuts[column, b]
    complete_matrix: BinnedMatrix | None  # set if this rank has every column of its rows as bins
    is_feature_parallel: bool  # whether each rank has all rows of some columns
    row_context: ExecutionContext  # of the ranks among which the rows are partitioned
