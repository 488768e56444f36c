"""Export of a model in XGBoost's JSON format."""

import json
import logging
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from hpcembed.readers.tables.schema import Schema
from hpcembed.runtime.errors import InputError
from hpcembed.runtime.options import FilePath
from hpcembed.storage.atomic import write_atomically
from hpcembed.trees.formats.derived_features import convert_derived_splits, list_extra_columns
from hpcembed.trees.formats.thresholds import convert_thresholds
from hpcembed.trees.model.boosted_model import BoostedModel
from hpcembed.trees.objectives.base import Objective

log = logging.getLogger("hpcembed")

_FORMAT_VERSION = [3, 1, 0]  # the first that stores category labels
_NO_PARENT = 2**31 - 1
_CATEGORY_CODE_LIMIT = 1 << 24
_INT64_CATEGORY_TYPE = 15  # XGBoost's type code for integer category labels
_MAX_OFFSET_PER_LEAF_VALUE = 2**10  # with a larger one, float32 leaves keep under 4 digits
_MAX_FLOAT32 = np.finfo(np.float32).max


def export_xgboost(model: BoostedModel, path: FilePath) -> Path:
    """Write `model` to `path`, and return the path."""
    if Path(path).suffix != ".json":
        raise InputError(f"cannot write {path}: trees need an output name that ends in .json")
    document = {"learner": _serialize_learner(model), "version": _FORMAT_VERSION}
    if model.schema.has_offset:
        log.warning("warning: the model has offsets; pass them to XGBoost as base_margin")
    separators = (",", ":") if model.encoders else None  # spaces would be a sixth of large sets
    text = json.dumps(document, ensure_ascii=False, separators=separators)
    with write_atomically(path) as temporary_path:
        Path(temporary_path).write_text(text, encoding="utf-8")
    return Path(path)


def _serialize_learner(model: BoostedModel) -> dict[str, Any]:
    schema, objective = model.schema, model.objective
    thresholds, feature_names = convert_thresholds(model)
    nodes = model.trees.nodes | {"threshold": thresholds}
    model = replace(model, trees=replace(model.trees, nodes=nodes))
    extra_columns = list_extra_columns(model)
    model = replace(model, trees=convert_derived_splits(model, list(extra_columns.values())))
    if extra_columns:
        log.warning(
            "warning: the exported model expects %d extra columns with statistics of categories; "
            "compute_export_columns returns them",
            len(extra_columns),
        )
        # With names, input that lacks these columns fails XGBoost's check.
        table_names = feature_names or [f"f{feature}" for feature in range(schema.feature_count)]
        feature_names = [*table_names, *extra_columns]
        schema = replace(schema, feature_count=len(feature_names))
        model = replace(model, schema=schema)
    typed_features = range(schema.feature_count if schema.categories else 0)
    feature_types = ["c" if feature in schema.categories else "float" for feature in typed_features]
    offsets = _select_base_offsets(model)
    base_scores = (objective.xgboost_base_score + offsets).tolist()
    class_count = objective.components[0].output_count
    return {
        "attributes": {},
        "feature_names": feature_names,
        "feature_types": feature_types,
        "gradient_booster": {"name": "gbtree", "model": _serialize_ensemble(model, offsets)},
        "learner_model_param": {
            "base_score": str(base_scores if len(base_scores) > 1 else base_scores[0]),
            "boost_from_average": "0",
            "num_target": str(len(objective.components)),
            "num_class": str(class_count if class_count > 1 else 0),
            "num_feature": str(schema.feature_count),
        },
        "objective": _serialize_objective(objective),
    }


def _select_base_offsets(model: BoostedModel) -> np.ndarray:
    """Return the part of each component's intercept to export as its base score, not in leaves.

    It is 0 unless the intercept would erase the low digits of the first leaves, and of SHAP values.
    """
    if model.schema.has_offset:  # XGBoost's base_margin replaces the base score
        return np.zeros(model.objective.output_count)
    trees, centers = model.trees, np.atleast_1d(model.objective.label_center)
    component_indices = np.arange(len(trees)).repeat(np.diff(trees.starts)) % len(centers)
    max_values = np.zeros(len(centers))
    np.maximum.at(max_values, component_indices, abs(trees.nodes["value"]))
    is_large = abs(centers) > _MAX_OFFSET_PER_LEAF_VALUE * max_values
    return np.where(is_large, centers.astype(np.float32), 0).astype(np.float64)


def _serialize_objective(objective: Objective) -> dict[str, Any]:
    parameters = _stringify_values(objective.get_xgboost_parameters())
    return {"name": objective.xgboost_name, objective.xgboost_section: parameters}


def _serialize_ensemble(model: BoostedModel, base_offsets: np.ndarray) -> dict[str, Any]:
    ensemble, schema = model.trees, model.schema
    output_count = model.objective.output_count
    if _can_use_labels_as_codes(schema):
        category_codes = _convert_codes_to_labels(model)
        category_encodings = _serialize_categories({}, schema.feature_count)
    else:
        _warn_about_non_ascii_labels(schema)
        category_codes = ensemble.category_codes
        category_encodings = _serialize_categories(schema.categories, schema.feature_count)
    code_starts = np.concatenate([[0], ensemble.nodes["categories"].cumsum()])
    trees = []
    for index, (start, stop) in enumerate(pairwise(ensemble.starts)):
        nodes = {name: column[start:stop] for name, column in ensemble.nodes.items()}
        # The first round's leaves include the intercept: XGBoost would transform a base score.
        if index < output_count:
            nodes["value"] = nodes["value"] + (model.objective.intercept - base_offsets)[index]
        codes = category_codes[code_starts[start] : code_starts[stop]]
        trees.append({"id": index, **_serialize_tree(nodes, codes, schema.feature_count)})
    return {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(0, len(trees) + 1, output_count)),
        "tree_info": [index % output_count for index in range(len(trees))],
        "trees": trees,
        "cats": category_encodings,
    }


def _serialize_tree(
    nodes: dict[str, np.ndarray], category_codes: np.ndarray, feature_count: int
) -> dict[str, Any]:
    left_children = nodes["left"]
    is_split = left_children >= 0
    split_nodes = np.flatnonzero(is_split)
    parents = np.full(len(left_children), _NO_PARENT)
    parents[left_children[split_nodes]] = split_nodes
    parents[left_children[split_nodes] + 1] = split_nodes
    is_categorical = nodes["categories"] > 0
    category_counts = nodes["categories"][is_categorical]
    thresholds = nodes["threshold"].clip(-_MAX_FLOAT32, _MAX_FLOAT32)  # JSON has no infinity
    arrays = {
        "left_children": left_children,
        "right_children": np.where(is_split, left_children + 1, -1),
        "parents": parents,
        "split_indices": nodes["feature"].clip(min=0),
        "split_conditions": np.where(is_split, thresholds, nodes["value"]),
        "split_type": is_categorical.astype(int),
        "default_left": nodes["missing_left"],
        "base_weights": nodes["value"],
        "loss_changes": nodes["gain"].clip(max=_MAX_FLOAT32),
        "sum_hessian": nodes["cover"],
        "categories": category_codes,
        "categories_nodes": np.flatnonzero(is_categorical),
        "categories_segments": category_counts.cumsum() - category_counts,
        "categories_sizes": category_counts,
    }
    tree_parameters = {
        "num_deleted": 0,
        "num_feature": feature_count,
        "num_nodes": len(left_children),
        "size_leaf_vector": 1,
    }
    return {
        **{name: array.tolist() for name, array in arrays.items()},
        "tree_param": _stringify_values(tree_parameters),
    }


def _can_use_labels_as_codes(schema: Schema) -> bool:
    """Return whether the model was trained on a plain array whose labels are valid codes.

    XGBoost interprets the values of such an array as category codes.
    """
    return not schema.feature_names and all(
        labels.dtype != object and (labels >= 0).all() and (labels < _CATEGORY_CODE_LIMIT).all()
        for labels in schema.categories.values()
    )


def _convert_codes_to_labels(model: BoostedModel) -> np.ndarray:
    """Return the ensemble's `category_codes`, with each code replaced by its integer label."""
    nodes, codes = model.trees.nodes, model.trees.category_codes
    code_features = np.repeat(nodes["feature"], nodes["categories"])
    converted = codes.copy()
    for feature, labels in model.schema.categories.items():
        mask = code_features == feature
        converted[mask] = labels[codes[mask]]
    return converted


def _warn_about_non_ascii_labels(schema: Schema) -> None:
    if not all(str(label).isascii() for labels in schema.categories.values() for label in labels):
        log.warning("warning: some categories are not ASCII, which XGBoost 3.2 misreads; use 3.5")


def _serialize_categories(categories: dict[int, np.ndarray], feature_count: int) -> dict[str, list]:
    """Return the category labels, with which XGBoost recodes the columns of a data frame."""
    if not categories:
        return {"enc": [], "feature_segments": [], "sorted_idx": []}
    encodings, segment_starts, sorted_indices = [], [0], []
    for feature in range(feature_count):
        labels = categories.get(feature, np.empty(0, object))
        if labels.dtype == object:
            keys = [label.encode() for label in labels]
            encodings.append(_serialize_strings(keys))
        else:
            keys = labels.tolist()
            encodings.append({"type": _INT64_CATEGORY_TYPE, "values": keys})
        segment_starts.append(segment_starts[-1] + len(keys))
        sorted_indices += sorted(range(len(keys)), key=keys.__getitem__)
    return {"enc": encodings, "feature_segments": segment_starts, "sorted_idx": sorted_indices}


def _serialize_strings(strings: list[bytes]) -> dict[str, Any]:
    utf8_bytes = np.frombuffer(b"".join(strings), np.uint8)
    return {
        "offsets": np.cumsum([0, *map(len, strings)]).tolist() if strings else [],
        "utf8_bytes": utf8_bytes.tolist(),  # read by XGBoost 3.5
        "values": utf8_bytes.view(np.int8).tolist(),  # read by earlier versions
    }


def _stringify_values(parameters: dict[str, Any]) -> dict[str, str]:
    return {name: str(value) for name, value in parameters.items()}
