"""The model-specific inputs of the trainer."""

from dataclasses import dataclass

import numpy as np

from hpcembed.embedding.sources.base import ExampleSource
from hpcembed.embedding.stores.base import ParameterStore
from hpcembed.embedding.training.model import EmbeddingModel
from hpcembed.embedding.vocabulary.builder import Vocabulary


@dataclass
class TrainingSetup:
    """What an estimator builds from its input: keys, a source of examples and initial tables."""

    vocabulary: Vocabulary
    examples: ExampleSource
    store: ParameterStore
    unit: str  # what progress reports call the examples, such as "words"
    examples_per_epoch: int  # over all ranks, before subsampling
    default_learning_rate: float
    held_out: np.ndarray | None = None  # the pairs of key indices that are excluded from training
    non_edges: np.ndarray | None = None  # random pairs of key indices that are not edges

    @property
    def models(self) -> list[EmbeddingModel]:
        return self.store.models
