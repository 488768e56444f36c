"""The estimator for classification."""

from collections.abc import Iterator
from typing import cast

import numpy as np
from sklearn.base import ClassifierMixin

from hpcembed.runtime.options import document_options
from hpcembed.trees.estimators.base import BoostedTreesEstimator
from hpcembed.trees.estimators.prediction import ColumnLike, TableLike
from hpcembed.trees.objectives.classification import ClassificationObjective
from hpcembed.trees.options import TreeOptions


@document_options(TreeOptions)
class BoostedTreesClassifier(ClassifierMixin, BoostedTreesEstimator):
    """Gradient-boosted trees for binary and multiclass classification.

    The parameters are the options of `hpcembed boost`.

    Parameters
    ----------
    {options}
    """

    _supported_objectives = "classification"
    score = BoostedTreesEstimator.score  # overrides that of the mixin, which takes no offset

    @property
    def classes_(self) -> np.ndarray:
        """The class labels, in sorted order."""
        return self._fitted_objective.classes

    def predict_proba(self, X: TableLike, *, offset: ColumnLike = None) -> np.ndarray:
        """Predict the probability of each class for each row.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame, path-like or list of path-like
            Table with the feature columns of the training table.
        offset : array-like, str or float, optional
            For a model trained with offsets: that of each row, the name of their column, or a
            constant such as 0. By default, the column that the model was trained with.

        Returns
        -------
        numpy.ndarray of shape (rows, classes)
            The float32 probabilities, with the columns in the order of `classes_`.
        """
        return self._predict_rows(X, offset, self._fitted_objective.compute_probabilities)

    def predict(self, X: TableLike, *, offset: ColumnLike = None) -> np.ndarray:
        """Predict the most probable class of each row.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame, path-like or list of path-like
            Table with the feature columns of the training table.
        offset : array-like, str or float, optional
            For a model trained with offsets: that of each row, the name of their column, or a
            constant such as 0. By default, the column that the model was trained with.

        Returns
        -------
        numpy.ndarray of shape (rows,)
            Labels from `classes_`.
        """
        class_indices = self._predict_rows(X, offset, self._fitted_objective.predict_class_indices)
        return self.classes_.take(class_indices)

    def decision_function(self, X: TableLike, *, offset: ColumnLike = None) -> np.ndarray:
        """Return the margins, which are the model's outputs before the sigmoid or the softmax.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame, path-like or list of path-like
            Table with the feature columns of the training table.
        offset : array-like, str or float, optional
            Offsets of the rows, as in `predict`.

        Returns
        -------
        numpy.ndarray of shape (rows,) or (rows, classes)
            The float32 log-odds of the second class or, for multiclass, the margin of each class.
        """
        return self._predict_rows(X, offset, self._fitted_objective.compute_decision_values)

    def staged_predict_proba(
        self, X: TableLike, *, offset: ColumnLike = None
    ) -> Iterator[np.ndarray]:
        """Iterate over the results of `predict_proba` after each boosting round.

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
        return self._predict_stages(X, offset, self._fitted_objective.compute_probabilities)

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
        stages = self._predict_stages(X, offset, self._fitted_objective.predict_class_indices)
        return map(self.classes_.take, stages)

    @property
    def _fitted_objective(self) -> ClassificationObjective:
        return cast(ClassificationObjective, self._fitted_model.objective)
