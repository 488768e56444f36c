"""Word vectors, graph vectors and boosted trees on GPUs and CPUs, across MPI ranks, into HDF5."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hpcembed.embedding.estimators.line import Line as Line
    from hpcembed.embedding.estimators.node2vec import Node2Vec as Node2Vec
    from hpcembed.embedding.estimators.word2vec import Word2Vec as Word2Vec
    from hpcembed.embedding.evaluation.evaluate import evaluate as evaluate
    from hpcembed.embedding.vectors import Vectors as Vectors
    from hpcembed.inspection.summary import inspect as inspect
    from hpcembed.loading import load as load
    from hpcembed.runtime.errors import CommunicationError as CommunicationError
    from hpcembed.runtime.errors import DivergedError as DivergedError
    from hpcembed.runtime.errors import InputError as InputError
    from hpcembed.runtime.errors import Stopped as Stopped
    from hpcembed.sampling.indices import sample as sample
    from hpcembed.trees.estimators import BoostedTreesClassifier as BoostedTreesClassifier
    from hpcembed.trees.estimators import BoostedTreesRegressor as BoostedTreesRegressor

__version__ = "0.2.0.dev0"

# Public names are imported on first access, because importing scikit-learn can take longer than
# training on a GPU.
_MODULE_BY_NAME = {
    "BoostedTreesClassifier": "trees.estimators",
    "BoostedTreesRegressor": "trees.estimators",
    "CommunicationError": "runtime.errors",
    "DivergedError": "runtime.errors",
    "InputError": "runtime.errors",
    "Line": "embedding.estimators.line",
    "Node2Vec": "embedding.estimators.node2vec",
    "Stopped": "runtime.errors",
    "Vectors": "embedding.vectors",
    "Word2Vec": "embedding.estimators.word2vec",
    "evaluate": "embedding.evaluation.evaluate",
    "inspect": "inspection.summary",
    "load": "loading",
    "sample": "sampling.indices",
}

# Type checkers must not see `__getattr__`, or they would accept any misspelt attribute.
if not TYPE_CHECKING:
    __all__ = list(_MODULE_BY_NAME)

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'hpcembed' has no attribute {name!r}")
        return getattr(import_module(f"hpcembed.{_MODULE_BY_NAME[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
