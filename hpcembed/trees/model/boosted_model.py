"""A trained model, and its conversion to and from the layout in docs/files.md."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hpcembed.readers.tables.schema import DateEncoding, ImplicitExceptions, Schema
from hpcembed.readers.tables.table import ROLES
from hpcembed.readers.tables.target_columns import make_target_key
from hpcembed.runtime.devices.base import Array, Device
from hpcembed.runtime.errors import InputError
from hpcembed.runtime.options import FilePath
from hpcembed.runtime.training.history import History
from hpcembed.storage.results import Result, read_result, write_result
from hpcembed.storage.validation import DamagedFileError
from hpcembed.trees.data.embedded_columns import embeddings_from_datasets, embeddings_to_datasets
from hpcembed.trees.model.category_encoders import (
    CategoryEncoder,
    append_derived_features,
    encoders_from_datasets,
    encoders_to_datasets,
)
from hpcembed.trees.model.ensemble import TreeEnsemble
from hpcembed.trees.model.importances import importances_to_datasets
from hpcembed.trees.model.number_encodings import encodings_from_datasets, encodings_to_datasets
from hpcembed.trees.model.text_columns import (
    add_text_rules,
    has_version_2_text_rules,
    text_rules_to_datasets,
)
from hpcembed.trees.model.validation import check_datasets, check_model
from hpcembed.trees.objectives.base import Objective
from hpcembed.trees.objectives.huber import HuberObjective
from hpcembed.trees.objectives.multi_output import make_objective
from hpcembed.trees.objectives.registry import OBJECTIVE_CLASSES

KIND = "trees"


@dataclass(eq=False, repr=False)
class BoostedModel:
    """A tree ensemble with its objective, its input schema and the record of its training."""

    trees: TreeEnsemble
    objective: Objective
    schema: Schema
    params: dict[str, Any]
    history: History
    encoders: tuple[CategoryEncoder, ...] = ()

    def derive_features(self, features: Any, device: Device) -> Any:
        """Return the features that `trees` index: the table's, and then any derived ones.

        Features that already include the derived ones, as in training, are returned as they are.
        """
        if not self.encoders or features.shape[1] > self.schema.feature_count:
            return features
        return append_derived_features(features, self.encoders, device)

    def predict_margins(self, features: Any, device: Device, offsets: Array | None = None) -> Array:
        """Return the margins as (rows, outputs) on the device. See `Objective.add_offsets`."""
        margins = self.predict_training_margins(features, device, None)
        offsets = None if offsets is None else device.to_device(offsets)
        return self.objective.add_offsets(margins, offsets)

    def predict_training_margins(
        self, features: Any, device: Device, offsets: Array | None
    ) -> Array:
        """Return float32 (rows, outputs), summed in the order of training: the offsets come first.

        They are omitted for the identity link, where they might exceed the precision of float32.
        """
        margins = device.zeros((features.shape[0], self.objective.output_count), np.float32)
        margins[...] = device.to_device(self.objective.initial_margins)
        if not self.objective.has_identity_link:
            margins = self.objective.add_offsets(margins, offsets)
        if not self.encoders:
            self.trees.add_predictions(features, margins, device)
            return margins
        # Batches bound the memory of the derived features.
        statistic_count = sum(len(encoder.statistic_names) for encoder in self.encoders)
        batch_rows = max(1, device.max_transfer_elements // (features.shape[1] + statistic_count))
        for start in range(0, len(margins), batch_rows):
            rows = slice(start, start + batch_rows)
            batch = self.derive_features(device.to_device(features[rows]), device)
            self.trees.add_predictions(batch, margins[rows], device)
        return margins

    @cached_property
    def prediction_schema(self) -> Schema:
        """The schema, without the ambiguous features on which no prediction depends."""
        exceptions = self.schema.implicit_exceptions
        if exceptions is None:
            return self.schema
        sensitive_features = self.trees.find_zero_sensitive_features()
        # With an origin, a zero in the input is not a zero in the features.
        sensitive_features = np.union1d(
            sensitive_features, np.fromiter(self.schema.number_encodings, int)
        )
        ambiguous_features = np.intersect1d(exceptions.ambiguous_features, sensitive_features)
        exceptions = replace(exceptions, ambiguous_features=ambiguous_features)
        return replace(self.schema, implicit_exceptions=exceptions)

    def save(self, path: FilePath) -> None:
        write_result(path, self.to_result())

    @classmethod
    def load(cls, path: FilePath) -> "BoostedModel":
        return cls.from_result(read_result(path, KIND))

    def to_result(self) -> Result:
        datasets = {f"nodes/{name}": column for name, column in self.trees.nodes.items()}
        datasets["tree_starts"] = self.trees.starts
        datasets["category_codes"] = self.trees.category_codes
        datasets["intercept"] = self.objective.intercept
        deltas = [component.huber_delta for component in self.objective.components]
        if all(deltas):
            datasets["huber_delta"] = np.array(deltas)
        if self.objective.classes is not None:
            datasets["classes"] = self.objective.classes
        if self.objective.target_names:
            datasets["targets"] = np.array(self.objective.target_names, object)
        datasets |= _schema_to_datasets(self.schema)
        datasets |= encoders_to_datasets(self.encoders)
        datasets |= importances_to_datasets(self)
        params = self.params | {
            "absent": "missing" if self._has_dense_exceptions else self.schema.implicit_values,
            "from_libsvm": self.schema.from_libsvm,
        }
        if self.schema.has_offset:
            params["has_offset"] = True
        return Result(KIND, datasets, params, self.history, self._select_format_version())

    @property
    def _has_dense_exceptions(self) -> bool:
        """Whether a dense training table had zeros and NaN, which version 1 stores as "missing"."""
        return self.schema.implicit_values == "zero" and bool(self.schema.implicit_exceptions)

    def _select_format_version(self) -> int:
        """Return 2 if a reader of version 1 would predict differently, and otherwise 1."""
        lookup_modes = {lookup.lookup_mode for lookup in self.schema.embeddings.values()}
        conditions = (
            "unicode keys" in lookup_modes,
            self.schema.implicit_exceptions and not self._has_dense_exceptions,
            self.objective.output_names,
            self.schema.number_encodings,
            self.encoders,
            self.schema.has_offset,
            has_version_2_text_rules(self.schema),
        )
        return 2 if any(conditions) else 1

    @classmethod
    def from_result(cls, result: Result) -> "BoostedModel":
        check_datasets(result)
        datasets = {"nodes/categories": np.zeros_like(result.datasets["nodes/left"])}
        datasets |= result.datasets
        nodes = {name: datasets[f"nodes/{name}"] for name in TreeEnsemble.make_empty().nodes}
        category_codes = datasets.get("category_codes", np.empty(0, np.int32))
        trees = TreeEnsemble(nodes, datasets["tree_starts"], category_codes)
        objective = _objective_from_result(result)
        schema = add_text_rules(_schema_from_result(result), datasets)
        encoders = encoders_from_datasets(datasets)
        model = cls(trees, objective, schema, result.params, result.history, encoders)
        check_model(result, model)
        return model


def _objective_from_result(result: Result) -> Objective:
    name = result.params["objective"]
    if name not in OBJECTIVE_CLASSES:
        raise InputError(f"the model has objective={name!r}, which this version does not support")
    classes, target_names = result.datasets.get("classes"), result.datasets.get("targets")
    try:
        objective = make_objective(OBJECTIVE_CLASSES[name], result.params, classes, target_names)
    except InputError as error:
        raise DamagedFileError(str(error), result.path) from error
    objective.intercept = result.datasets["intercept"]
    if isinstance(objective.components[0], HuberObjective):
        deltas = result.datasets.get("huber_delta", np.empty(0))
        result.require_invariant(
            len(deltas) == objective.output_count and deltas.all(),
            "/huber_delta must have a positive value for each output",
        )
        for component, delta in zip(objective.components, deltas.tolist(), strict=True):
            component.huber_delta = delta
    return objective


def _schema_to_datasets(schema: Schema) -> dict[str, np.ndarray]:
    datasets = {f"categories/{feature}": labels for feature, labels in schema.categories.items()}
    datasets["feature_count"] = np.array(schema.feature_count)
    if schema.feature_names is not None:
        datasets["feature_names"] = np.array(schema.feature_names, object)
    if schema.column_names:
        datasets["columns"] = np.array(schema.column_names, object)
    for feature, encoding in schema.date_encodings.items():
        datasets[f"dates/{feature}/origin"] = np.array(encoding.origin)
        datasets[f"dates/{feature}/order"] = np.array(encoding.order, object)
    if exceptions := schema.implicit_exceptions:
        datasets["absent/exceptions"] = exceptions.features
        datasets["absent/ambiguous"] = exceptions.ambiguous_features
        datasets["absent/stored_nan"] = np.array(exceptions.has_stored_nan, np.uint8)
    datasets |= encodings_to_datasets(schema.number_encodings)
    datasets |= text_rules_to_datasets(schema)
    return datasets | embeddings_to_datasets(schema.embeddings)


def _schema_from_result(result: Result) -> Schema:
    datasets, params = result.datasets, result.params
    categories = _select_group(datasets, "categories/")
    dates = _select_group(datasets, "dates/")
    date_features = [path.removesuffix("/origin") for path in dates if path.endswith("/origin")]
    implicit_values, exceptions = params.get("absent", "missing"), None
    if "absent/exceptions" in datasets:
        implicit_values = "both" if implicit_values == "both" else "zero"
        absent = _select_group(datasets, "absent/")
        exceptions = ImplicitExceptions(
            absent["exceptions"], absent["ambiguous"], bool(absent["stored_nan"])
        )
    target_keys = map(make_target_key, range(len(datasets.get("targets", ()))))
    return Schema(
        feature_count=int(datasets["feature_count"]),
        feature_names=list(datasets["feature_names"]) if "feature_names" in datasets else None,
        categories={int(feature): labels for feature, labels in categories.items()},
        from_libsvm=params.get("from_libsvm", False),
        implicit_values=implicit_values,
        implicit_exceptions=exceptions,
        date_encodings={
            int(feature): DateEncoding(
                int(dates[f"{feature}/origin"]), dates[f"{feature}/order"].item()
            )
            for feature in date_features
        },
        number_encodings=encodings_from_datasets(datasets),
        embeddings=embeddings_from_datasets(datasets),
        column_names=list(datasets.get("columns", [])),
        role_columns={key: params[key] for key in (*target_keys, *ROLES) if key in params},
        has_offset=params.get("has_offset", False),
    )


def _select_group(datasets: dict[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """Return the datasets whose paths start with `prefix`, keyed by the rest of the path."""
    return {
        path.removeprefix(prefix): array
        for path, array in datasets.items()
        if path.startswith(prefix)
    }
