"""Consistency checks of a stored model, beyond the types and shapes in `storage/layouts.py`.

Kernels do not check bounds, and would never leave a cycle.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from hpcembed.readers.tables.schema import Schema
from hpcembed.readers.tables.target_columns import make_target_key
from hpcembed.runtime.training.callbacks import TrainingState
from hpcembed.storage.layouts import get_layout
from hpcembed.storage.results import Result
from hpcembed.trees.model.category_encoders import CategoryEncoder, list_derived_sources
from hpcembed.trees.model.ensemble import TreeEnsemble
from hpcembed.trees.objectives.base import Objective
from hpcembed.trees.objectives.registry import OBJECTIVE_CLASSES
from hpcembed.trees.objectives.tweedie import DEFAULT_TWEEDIE_POWER
from hpcembed.trees.structs import MAX_BINS

if TYPE_CHECKING:
    from hpcembed.trees.model.boosted_model import BoostedModel

# The members of these groups are named by a feature index.
_PER_FEATURE_GROUPS = ("categories", "dates", "numbers", "tokens")


def check_datasets(result: Result) -> None:
    """Check that `result` has what is needed to build its schema and its objective."""
    datasets, params = result.datasets, result.params
    feature_count = int(datasets["feature_count"])
    if "importances" in datasets:
        result.require_invariant(
            len(datasets["importances"]) == feature_count,
            f"/importances does not have a value for each of the {feature_count} features",
        )
    layout = get_layout(result.kind, datasets)
    for path in datasets:
        group, _, member = path.partition("/")
        if group in _PER_FEATURE_GROUPS:
            index = member.rsplit("/", 1)[0]
            is_feature = index.isdecimal() and int(index) < feature_count
            is_member = is_feature and (index == member) == (group == "categories")
            result.require_invariant(
                is_member, f"/{path} names none of the {feature_count} features"
            )
            result.require_invariant(layout.find_spec(path), f"/{path} is not a dataset of a model")
    table_count = len(datasets.get("embedded/reads", ()))
    for path in (f"embedded/{index}/keys" for index in range(table_count)):
        result.require_invariant(path in datasets, f"/{path} is missing")
    result.require_invariant(
        table_count or "embedded/0/keys" not in datasets, "/embedded/reads lists no table"
    )
    if objective_class := OBJECTIVE_CLASSES.get(params["objective"]):
        for name in objective_class.hyperparameter_names:
            result.require_invariant(name in params, f"/params has no attribute {name!r}")
        result.require_invariant(
            ("classes" in datasets) == objective_class.is_classification,
            f"/classes must exist only for classification, and objective={params['objective']!r}",
        )
    _check_output_params(result)


def check_model(result: Result, model: "BoostedModel") -> None:
    """Check that the parts of the model that `result` stores agree with each other."""
    trees, objective, schema = model.trees, model.objective, model.schema
    _check_schema(result, schema)
    _check_encoders(result, model.encoders, schema)
    _check_tree_starts(result, trees, objective.output_count)
    _check_splits(result, trees, schema.feature_count + len(list_derived_sources(model.encoders)))
    _check_categorical_splits(result, trees, schema)
    _check_outputs(result, trees, objective)


def check_resumed_model(
    checkpoint: Result, resumed: "BoostedModel", initial: "BoostedModel", state: TrainingState
) -> None:
    """Check that `resumed`, the model in `checkpoint`, is `initial` plus the rounds of `state`."""
    output_count, feature_count = initial.objective.output_count, initial.schema.feature_count
    checkpoint.require_invariant(
        (resumed.objective.output_count, resumed.schema.feature_count)
        == (output_count, feature_count),
        f"it does not have the {output_count} outputs and {feature_count} features of this run",
    )
    derived_sources = list_derived_sources(resumed.encoders)
    checkpoint.require_invariant(
        not derived_sources or derived_sources == list_derived_sources(initial.encoders),
        "its /encoders do not have the statistics of categories that this run computes",
    )
    round_count = state.completed_iterations
    checkpoint.require_invariant(
        round_count.is_integer()
        and len(resumed.trees) == len(initial.trees) + round_count * output_count,
        f"its {len(resumed.trees)} trees do not match its position, round {round_count}",
    )


def _check_output_params(result: Result) -> None:
    params, targets = result.params, result.datasets.get("targets", ())
    quantile = params.get("quantile")
    result.require_invariant(
        not isinstance(quantile, str) or "," in quantile,
        f"/params has quantile={quantile!r}, but a single quantile must be a number",
    )
    result.require_invariant(
        1 < (params.get("tweedie_power") or DEFAULT_TWEEDIE_POWER) < 2,
        "/params must have a tweedie_power above 1 and below 2",
    )
    result.require_invariant(
        params.get("offset") is None or params.get("has_offset"),
        "/params has an offset column, so has_offset must be true",
    )
    result.require_invariant(len(set(targets)) == len(targets), "/targets repeats a name")
    column_names = [params.get(make_target_key(index)) for index in range(len(targets))]
    result.require_invariant(
        all(name is None for name in column_names)
        or all(isinstance(name, str) for name in column_names),
        f"/params must have a column name for each of the {len(targets)} targets, or for none",
    )


def _check_schema(result: Result, schema: Schema) -> None:
    feature_count = schema.feature_count
    if schema.feature_names is not None:
        name_count = len(schema.feature_names)
        result.require_invariant(
            name_count == feature_count,
            f"/feature_names has {name_count} names, but /feature_count is {feature_count}",
        )
        result.require_invariant(
            result.is_verified or len(set(schema.feature_names)) == name_count,
            "/feature_names repeats a name",
        )
    if exceptions := schema.implicit_exceptions:
        result.require_invariant(
            (exceptions.features < feature_count).all()
            and np.isin(exceptions.ambiguous_features, exceptions.features).all(),
            f"/absent has an index that is none of the {feature_count} features or no exception",
        )
    embedded_count = sum(lookup.dim for lookup in schema.embeddings.values())
    first_embedded = feature_count - embedded_count
    result.require_invariant(
        max([-1, *schema.categories, *schema.date_encodings, *schema.number_encodings])
        < first_embedded,
        f"/embedded has {embedded_count} vector components, too many for {feature_count} features",
    )
    result.require_invariant(
        schema.categories.keys().isdisjoint([*schema.date_encodings, *schema.number_encodings]),
        "a feature is in both /categories and /dates or /numbers",
    )


def _check_encoders(result: Result, encoders: Sequence[CategoryEncoder], schema: Schema) -> None:
    for index, encoder in enumerate(encoders):
        features, keys = encoder.source_features, encoder.keys
        result.require_invariant(
            len(features) == (1 if keys is None else 2) and set(features) <= set(schema.categories),
            f"/encoders/{index}/features must be one categorical feature, or two if there are keys",
        )
        counts = dict(zip(features, encoder.category_counts, strict=True))
        result.require_invariant(
            all(count <= len(schema.categories[feature]) for feature, count in counts.items()),
            f"/encoders/{index}/category_counts exceeds the number of labels in /categories",
        )
        result.require_invariant(
            0 < len(encoder.values) == (counts[features[0]] + 1 if keys is None else len(keys)),
            f"/encoders/{index}/values must have a row for each key",
        )
        result.require_invariant(
            keys is None or (keys[:-1] < keys[1:]).all(), f"/encoders/{index}/keys must ascend"
        )


def _check_tree_starts(result: Result, trees: TreeEnsemble, output_count: int) -> None:
    starts, node_count = trees.starts, len(trees.nodes["left"])
    result.require_invariant(
        starts[0] == 0 and starts[-1] == node_count and (starts[:-1] < starts[1:]).all(),
        f"/tree_starts must increase from 0 to the number of nodes, {node_count}",
    )
    # This detects two trees that have merged, and permits subtrees that an edit has detached.
    result.require_invariant(
        (np.diff(starts) % 2).all(), "/tree_starts gives a tree an even node count"
    )
    result.require_invariant(
        len(trees) % output_count == 0,
        f"/tree_starts has {len(trees)} trees, which is no multiple of the {output_count} outputs",
    )


def _check_splits(result: Result, trees: TreeEnsemble, feature_count: int) -> None:
    features, left_offsets = trees.nodes["feature"], trees.nodes["left"]
    splits = np.flatnonzero((features != -1) | (left_offsets != -1))
    tree_indices = trees.starts.searchsorted(splits, "right") - 1
    left_children = trees.starts[tree_indices] + left_offsets[splits]
    is_valid = (splits < left_children) & (left_children + 1 < trees.starts[tree_indices + 1])
    is_valid &= (features[splits] >= 0) & (features[splits] < feature_count)
    for node in splits[~is_valid][:1]:
        result.require_invariant(
            False,
            f"a split's child or feature is out of range: node {node} has "
            f"left={left_offsets[node]} and feature={features[node]}",
        )
    parent_counts = np.bincount(np.concatenate([left_children, left_children + 1]))
    result.require_invariant(
        parent_counts.max(initial=0) <= 1, "/nodes/left gives a node two parents"
    )


def _check_categorical_splits(result: Result, trees: TreeEnsemble, schema: Schema) -> None:
    codes = trees.category_codes
    splits = np.flatnonzero(trees.nodes["categories"])
    code_counts = trees.nodes["categories"][splits]
    result.require_invariant(
        code_counts.sum() == len(codes),
        f"/category_codes has {len(codes)} codes, but /nodes/categories sums to "
        f"{code_counts.sum()}",
    )
    features, feature_indices = np.unique(trees.nodes["feature"][splits], return_inverse=True)
    label_counts = np.array([len(schema.categories.get(feature, ())) for feature in features], int)
    result.require_invariant(
        ((codes >= 0) & (codes < label_counts[feature_indices].repeat(code_counts))).all(),
        "/category_codes has a code for which /categories has no label",
    )
    # A split's bitset starts at its first code.
    bits = codes - codes[code_counts.cumsum() - code_counts].repeat(code_counts)
    result.require_invariant(
        ((bits >= 0) & (bits < MAX_BINS)).all(),
        f"the /category_codes of a split must ascend, and span at most {MAX_BINS} values",
    )


def _check_outputs(result: Result, trees: TreeEnsemble, objective: Objective) -> None:
    output_count = objective.output_count
    result.require_invariant(
        len(objective.intercept) == output_count,
        f"/intercept has {len(objective.intercept)} values, but there are {output_count} outputs",
    )
    if objective.classes is not None:
        class_count, distinct_count = len(objective.classes), len(np.unique(objective.classes))
        result.require_invariant(
            class_count == distinct_count == max(output_count, 2),
            f"/classes has {class_count} labels, {distinct_count} of them distinct, but "
            f"objective={objective.name!r} needs {max(output_count, 2)}",
        )
    if result.is_verified:
        return
    leaf_values = np.where(trees.nodes["left"] < 0, trees.nodes["value"], np.float32(0))
    with np.errstate(all="ignore"):
        max_sum = np.maximum.reduceat(abs(leaf_values), trees.starts[:-1]).sum()
        margins = objective.initial_margins
        predictions = objective.compute_predictions(margins[None] + leaf_values.max(initial=0))
        is_finite = np.isfinite(abs(margins) + max_sum).all() and np.isfinite(predictions).all()
    result.require_invariant(
        is_finite, "/intercept and /nodes/value are so large that predictions overflow"
    )
