"""The estimator for regression and ranking."""

from collections.abc import Iterator

import numpy as np
from sklearn.base import RegressorMixin

from hpcembed.runtime.options import document_options
from hpcembed.trees.estimators.base import BoostedTreesEstimator
from hpcembed.trees.estimators.prediction import ColumnLike, TableLike
from hpcembed.trees.options import TreeOptions


@document_options(TreeOptions)
class BoostedTreesRegressor(RegressorMixin, BoostedTreesEstimator):
    """Gradient-boosted trees for regression and ranking.

    The parameters are the options of `hpcembed boost`.

    Parameters
    ----------
    {options}
    """

    _supported_objectives = "regression"
    score = BoostedTreesEstimator.score  # overrides that of the mixin, which takes no offset

    def predict(self, X: TableLike, *, offset: ColumnLike = None) -> np.ndarray:
        """Predict the target of each row.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame, path-like or list of path-like
            Table with the feature columns of the training table.
        offset : array-like, str or float, optional
            For a model trained with offsets: that of each row, the name of their column, or a
            constant such as 0. By default, the column that the model was trained with.

        Returns
        -------
        numpy.ndarray of shape (rows,), (rows, targets) or (rows, quantiles)
            The float64 predictions. For ranking, these are scores that order the rows of a group.
        """
        return self._predict_rows(X, offset, self._fitted_model.objective.compute_predictions)

    def staged_predict(self, X: TableLike, *, offset: ColumnLike = None) -> Iterator[np.ndarray]:
        """Iterate over the results of `predict` after each boosting round.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame, path-like or list of path-like
            Table with the feature columns of the training table.
        offset : array-like, str or float, optional
            Offsets of the rows, as in `predict`.

        Returns
        -------
        iterator of numpy.ndarray
            One array for each round of the model, including those of `init`.
        """
        return self._predict_stages(X, offset, self._fitted_model.objective.compute_predictions)
