"""The base class of the tree estimators: training, and scikit-learn's protocols."""

import warnings
from collections.abc import Sequence
from copy import copy
from typing import Any, Self

from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import DataConversionWarning

from hpcembed.runtime.distributed.mpi import Communicator, MpiComm
from hpcembed.runtime.errors import InputError
from hpcembed.runtime.keywords import check_method_keywords, describe_estimator_keyword
from hpcembed.runtime.options import KeywordEstimator
from hpcembed.trees.arguments import check_table_type, parse_target, parse_validation_sets
from hpcembed.trees.estimators.prediction import ColumnLike, PredictionMixin, TableLike
from hpcembed.trees.objectives.selection import EstimatorType
from hpcembed.trees.options import TreeOptions
from hpcembed.trees.training.inputs import TableSource
from hpcembed.trees.training.round_callbacks import RoundFunction, parse_round_functions
from hpcembed.trees.training.trainer import train_model


class BoostedTreesEstimator(KeywordEstimator, TreeOptions, PredictionMixin, BaseEstimator):
    """The methods and attributes that the regressor and the classifier share."""

    _supported_objectives: EstimatorType

    @check_method_keywords
    def fit(
        self,
        X: TableLike,
        y: ColumnLike = None,
        sample_weight: ColumnLike = None,
        *,
        group: ColumnLike = None,
        offset: ColumnLike = None,
        valid: TableLike | tuple | list | None = None,
        ignore: Sequence[str | int] = (),
        categorical: Sequence[str | int] = (),
        callbacks: RoundFunction | Sequence[RoundFunction] | None = None,
        comm: MpiComm = None,
    ) -> Self:
        """Train the model. With `comm`, all ranks must call this method together.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame, path-like or list of path-like
            Training table. With `comm`, paths name the entire table, whereas a table in memory
            holds only the rows of this rank.
        y : array-like, str, int or list of str, optional
            Target values, or the name or position of the target column in `X`. It can be omitted
            for LIBSVM files, which contain their target. A regressor also takes several targets:
            an array or data frame of shape (rows, targets), or a list of column names.
        sample_weight : array-like, str or int, optional
            Non-negative weight of each row, or the name or position of the weight column.
        group : array-like, str or int, optional
            Query groups for ranking: the group id of each row, the size of each consecutive group,
            or the name or position of the id column.
        offset : array-like, str or int, optional
            Value to add to the margin of each row, such as the logarithm of an exposure, or the
            name or position of the offset column. The model then needs offsets to predict.
        valid : table, tuple or list, optional
            Validation set to evaluate after each round, or a list of them. Each is a table with
            the same columns as `X`, or a tuple `(X, y, sample_weight, group, offset)` whose last
            three items are optional.
        ignore : sequence of str or int, default=()
            Names or positions of the columns to exclude.
        categorical : sequence of str or int, default=()
            Names or positions of the numeric columns to treat as categorical.
        callbacks : callable or list of callable, optional
            Functions to call after each round with a report, which has the attributes `round`
            (from 1), `loss` (the training loss) and `scores` (the validation scores by name).
            Training stops if one returns True, and its exceptions reach the caller.
        comm : mpi4py.MPI.Comm, optional
            Ranks that train together. Every rank receives the same model. By default, this process
            trains on its own.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        InputError
            If an option or the input is invalid.
        DivergedError
            If the training loss rose instead of falling.
        """
        if len(getattr(y, "shape", ())) == 2 and y.shape[1] == 1:
            message = "A column-vector y was passed when a 1d array was expected"
            warnings.warn(message, DataConversionWarning, stacklevel=3)
        communicator = Communicator(comm)
        with communicator.abort_on_partial_failure(), communicator.allgather_errors():
            check_table_type("X", X)
            target = parse_target(y, X, may_be_labels=is_classifier(self))
            source = TableSource(X, target, sample_weight, group, offset)
            validation_sources = parse_validation_sets(valid, source)
            round_functions = parse_round_functions(callbacks)
        self.forest_ = train_model(
            source,
            self,
            comm,
            validation_sources,
            ignore,
            categorical,
            self._supported_objectives,
            round_functions,
        )
        return self

    def set_params(self, **params: Any) -> Self:
        """Set options, as in scikit-learn.

        Parameters
        ----------
        **params
            New values of the options, by name.

        Returns
        -------
        self
            The estimator.
        """
        valid_names = self.get_params(deep=False)
        for name in params:
            if name.partition("__")[0] not in valid_names:
                raise InputError(describe_estimator_keyword(self, "set_params", name))
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        estimator = super().__sklearn_clone__()
        estimator.init = copy(self.init)  # a clone of `init` would have no trees
        estimator._unset_names = self._unset_names
        return estimator

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = self._supported_objectives == "regression"
        return tags
