"""Loading of result files whose kind is not known in advance."""

from typing import Any

from hpcembed.embedding import vectors
from hpcembed.runtime.option_values import convert_path
from hpcembed.runtime.options import FilePath
from hpcembed.sampling import indices
from hpcembed.storage.results import is_non_hdf5_file, read_result
from hpcembed.trees.model import boosted_model


# The return type depends on the file's contents, as for `pickle.load`. A union would make type
# checkers reject every direct use, such as `load("words.h5").most_similar("france")`.
def load(path: FilePath) -> Any:
    """Load the vectors, tree model or sample that a file contains.

    Parameters
    ----------
    path : str or path-like
        Result file or checkpoint, or a file in word2vec's text or binary format.

    Returns
    -------
    Vectors, BoostedTreesClassifier, BoostedTreesRegressor or numpy.ndarray
        The vectors of an embedding, the fitted estimator of a tree model, or the indices of a
        sample.

    Raises
    ------
    InputError
        If the file is missing or corrupt, or contains another kind of result.
    """
    contents = read_model(convert_path("path", path), indices.KIND)
    if not isinstance(contents, boosted_model.BoostedModel):
        return contents
    from hpcembed.trees.estimators.factory import make_fitted_estimator  # imports sklearn

    return make_fitted_estimator(contents)


def read_model(path: FilePath, *extra_kinds: str) -> Any:
    """Return the Vectors or BoostedModel in a file, or its indices if `extra_kinds` allows."""
    if is_non_hdf5_file(path):
        return vectors.Vectors.load(path)
    result = read_result(path, vectors.KIND, boosted_model.KIND, *extra_kinds)
    if result.kind == vectors.KIND:
        return vectors.Vectors.from_result(result)
    if result.kind == boosted_model.KIND:
        return boosted_model.BoostedModel.from_result(result)
    return result.datasets["indices"]
