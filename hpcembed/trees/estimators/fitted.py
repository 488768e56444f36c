"""The attributes of a fitted estimator, and the files that it writes."""

from pathlib import Path
from typing import Literal

import numpy as np
from sklearn.utils.validation import check_is_fitted

from hpcembed.runtime.option_values import convert_path
from hpcembed.runtime.options import FilePath
from hpcembed.runtime.training.history import History
from hpcembed.trees.formats.xgboost import export_xgboost
from hpcembed.trees.model.boosted_model import BoostedModel
from hpcembed.trees.model.importances import compute_input_importances, compute_named_importances
from hpcembed.trees.training.automatic import get_automatic_settings


class FittedModelMixin:
    """Exposes the model that `fit` stores in `forest_`."""

    forest_: BoostedModel

    def save(self, path: FilePath) -> None:
        """Write the model to an HDF5 file, which `hpcembed.load` and `hpcembed predict` read.

        Parameters
        ----------
        path : str or path-like
            Output file. An existing file is replaced atomically.
        """
        self._fitted_model.save(convert_path("path", path))

    def export(self, path: FilePath) -> Path:
        """Write the model in the JSON format of XGBoost 3.1 and later.

        Parameters
        ----------
        path : str or path-like
            Output file, whose name must end in `.json`.

        Returns
        -------
        pathlib.Path
            The path of the written file.
        """
        return export_xgboost(self._fitted_model, convert_path("path", path))

    def importances(self, by: Literal["gain", "cover", "splits"] = "gain") -> dict[str, float]:
        """Return the importance of each input column, in descending order.

        Parameters
        ----------
        by : {"gain", "cover", "splits"}, default="gain"
            What to sum over the splits on a column: their gain, their sum of Hessians, or 1.

        Returns
        -------
        dict of str to float
            Each column's fraction of the total. An embedded column counts as one. If there are
            more than 1,048,576 unnamed columns, those without a split are omitted.
        """
        model = self._fitted_model
        return compute_named_importances(model, by)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each input column's fraction of the total gain of all splits, in column order."""
        model = self._fitted_model
        importances = compute_input_importances(model, "gain")
        return importances.to_array(self.n_features_in_)

    @property
    def history_(self) -> History:
        """The training loss and validation metrics of each round, and the timings of the run."""
        return self._fitted_model.history

    @property
    def automatic_settings_(self) -> dict[str, float]:
        """The options that were chosen from the data. Passing them repeats the fit exactly.

        It is empty if `rounds` or `learning_rate` was given.
        """
        return get_automatic_settings(self._fitted_model.params)

    @property
    def best_round_(self) -> int | None:
        """The round with the best validation score, counted from 1, or None without validation.

        The score is the first metric on the last validation set. 0 means that no round improved on
        the model from `init`. It is also None if that metric is a function of unknown direction.
        """
        return self._fitted_model.params.get("best_round")

    @property
    def n_features_in_(self) -> int:
        """The number of input columns. An embedded column counts as one."""
        schema = self._fitted_model.schema
        return len(schema.input_columns) if schema.embeddings else schema.feature_count

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the input columns. Defined only if the training table had names."""
        schema = self._fitted_model.schema
        if schema.feature_names is None:
            raise AttributeError("the model was trained on features without names")
        return np.array(schema.input_columns, object)

    @property
    def _fitted_model(self) -> BoostedModel:
        check_is_fitted(self, "forest_")
        return self.forest_
