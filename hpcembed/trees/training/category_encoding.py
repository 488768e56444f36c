"""The step of a training run that derives numerical features from categorical columns."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hpcembed.readers.tables.schema import Schema
from hpcembed.runtime.context import ExecutionContext
from hpcembed.runtime.devices.base import Array, Device, is_gpu_array, to_host
from hpcembed.runtime.devices.memory import MemoryBudget
from hpcembed.trees.data.category_statistics import (
    Residuals,
    assign_folds,
    fit_category_encoders,
)
from hpcembed.trees.data.dataset import Dataset
from hpcembed.trees.data.feature_map import MAX_FEW_CATEGORIES, FeatureMap
from hpcembed.trees.model.boosted_model import BoostedModel
from hpcembed.trees.model.category_encoders import (
    append_derived_features,
    list_derived_sources,
    look_up_statistics,
)
from hpcembed.trees.objectives.model_loss import ModelLoss
from hpcembed.trees.objectives.multi_output import MultiQuantileObjective
from hpcembed.trees.objectives.regression import QuantileObjective
from hpcembed.trees.objectives.scaling import compute_value_range
from hpcembed.trees.options import TreeOptions
from hpcembed.trees.reductions import compute_exact_mean, round_for_exact_sums
from hpcembed.trees.structs import GRADIENT_INDEX, HESSIAN_INDEX

_MAX_MEANS_PER_COLUMN = 16


class EncodedInput(NamedTuple):
    """A model with its encoders, and datasets whose features include the derived ones."""

    model: BoostedModel
    dataset: Dataset
    validation_sets: list[Dataset]


def encode_categories(
    model: BoostedModel,
    dataset: Dataset,
    validation_sets: Sequence[Dataset],
    budget: MemoryBudget,
    options: TreeOptions,
    context: ExecutionContext,
) -> EncodedInput:
    """Collective. Fit encoders to `dataset`, and append their features to copies of the datasets.

    `model` needs its intercept. An encoder that it already has is reused if it equals a new one.
    Otherwise it serves only the existing trees. Copies that exceed `budget` stay on the host.
    """
    max_count = max(map(len, model.schema.categories.values()), default=0)
    if max_count <= (1 if options.category_pairs else MAX_FEW_CATEGORIES) and not model.encoders:
        return EncodedInput(model, dataset, list(validation_sets))
    with context.timings.measure_phase("encode"):
        model, training_values = _add_encoders(model, dataset, budget, options, context)
        if not model.encoders:
            return EncodedInput(model, dataset, list(validation_sets))
        device = context.device
        return EncodedInput(
            model,
            _encode_training_set(dataset, model, training_values, budget, device),
            [_encode_validation_set(rows, model, budget, device) for rows in validation_sets],
        )


def log_category_usage(schema: Schema, feature_map: FeatureMap, context: ExecutionContext) -> None:
    """Log the number of derived features, and the categorical columns that training ignores."""
    if not schema.categories:
        return
    if derived_count := int((feature_map.feature_indices >= schema.feature_count).sum()):
        context.log_info(f"features derived from categories: {derived_count:,}")
    used_features = set(feature_map.source_features.ravel().tolist())
    if unused_features := sorted(schema.categories.keys() - used_features):
        names = ", ".join(map(schema.get_feature_name, unused_features))
        context.log_info(f"not used, as their categories are rare and show no effect: {names}")


def _add_encoders(
    model: BoostedModel,
    dataset: Dataset,
    budget: MemoryBudget,
    options: TreeOptions,
    context: ExecutionContext,
) -> tuple[BoostedModel, dict[int, Array]]:
    """Collective. Return the model, and the training values of the fitted encoders by index."""
    encoders, training_values = list(model.encoders), {}
    for encoder, values, _ in fit_category_encoders(
        dataset.features,
        {feature: len(labels) for feature, labels in sorted(model.schema.categories.items())},
        _compute_residuals(model, dataset, options, context),
        assign_folds(len(dataset.labels), dataset.group_ids, options.seed, context),
        bool(options.category_pairs),
        context,
    ):
        matches = (index for index, other in enumerate(model.encoders) if encoder.is_close(other))
        index = next(matches, len(encoders))
        if index == len(encoders):
            encoders.append(encoder)
        training_values[index] = _reserve_or_move(values, budget)
    return replace(model, encoders=tuple(encoders)), training_values


def _compute_residuals(
    model: BoostedModel, dataset: Dataset, options: TreeOptions, context: ExecutionContext
) -> list[Residuals]:
    """Collective. Return the negative gradients and the Hessians of a model without trees.

    A category's mean is then its leaf weight in a first tree, for any objective. With too many
    outputs, each mean is for the sum of several.
    """
    device = context.device
    intercept_model = replace(model, trees=model.trees.slice_trees(0, 0), encoders=())
    margins = intercept_model.predict_training_margins(dataset.features, device, dataset.offsets)
    custom_function = options.objective if callable(options.objective) else None
    loss = ModelLoss(model.objective, custom_function, replace(dataset, weights=None), context)
    loss.update_gradients(device.to_device(margins.T))

    gradients = [pairs for component in loss.components for pairs in component.gradients]
    mean_count = min(len(gradients), _MAX_MEANS_PER_COLUMN)
    if isinstance(model.objective, MultiQuantileObjective):
        mean_count = 1
    residuals = []
    for index in range(mean_count):
        pairs: Array = sum(pairs.astype(np.float64) for pairs in gradients[index::mean_count])
        values_by_name = {"mean": -pairs[:, GRADIENT_INDEX]}
        # The gradients of an extreme quantile differ in few rows, so their means are noisy.
        if isinstance(model.objective.components[0], QuantileObjective) and not custom_function:
            target = dataset.select_target(index)
            deviations = target.labels - target.compute_label_quantile(0.5, context)
            values_by_name |= {"location": deviations, "spread": abs(deviations)}
        hessians = pairs[:, HESSIAN_INDEX].clip(min=0)
        for name, values in values_by_name.items():
            full_name = name if mean_count == 1 else f"{name}_{index}"
            residuals.append(
                _standardize_residuals(full_name, values, hessians, dataset.weights, context)
            )
    return [output for output in residuals if output]


def _standardize_residuals(
    name: str,
    values: Array,
    weights: Array,
    sample_weights: Array | None,
    context: ExecutionContext,
) -> Residuals | None:
    """Collective. Clip, weight, center and scale `values`, or return None if they are constant."""
    communicator = context.communicator
    value_range = compute_value_range(values, communicator)
    if margin := value_range.central_width:  # a few outliers would hide any effect from the test
        lower_bound, upper_bound = value_range.central_minimum, value_range.central_maximum
        values = values.clip(lower_bound - margin, upper_bound + margin)
    if sample_weights is not None:
        values, weights = values * sample_weights, weights * sample_weights
    mean_weight = compute_exact_mean(weights, None, communicator)
    if not (mean_weight > 0 and value_range.width > 0):
        return None
    weights = weights / mean_weight
    values = values - weights * compute_exact_mean(values, None, communicator)
    deviation = math.sqrt(compute_exact_mean(values * values, None, communicator))
    if not deviation > 0:
        return None
    values = round_for_exact_sums(values / deviation, communicator)
    return Residuals(name, values, round_for_exact_sums(weights, communicator))


def _reserve_or_move(array: Array, budget: MemoryBudget) -> Array:
    """Return `array`, which moves to the host if `budget` has no space for it."""
    return array if budget.try_reserve(array.nbytes) else to_host(array)


def _concatenate_blocks(blocks: list[Array], budget: MemoryBudget) -> Array:
    """Return the columns of all `blocks`, on the GPU only if they are there and a copy fits."""
    byte_count = sum(block.nbytes for block in blocks)
    if not (all(map(is_gpu_array, blocks)) and budget.try_reserve(byte_count)):
        blocks = [to_host(block) for block in blocks]
    return np.concatenate(blocks, axis=1)


def _encode_training_set(
    dataset: Dataset,
    model: BoostedModel,
    training_values: dict[int, Array],
    budget: MemoryBudget,
    device: Device,
) -> Dataset:
    """Append `training_values`, or for any other encoder its statistics, which get no column."""
    blocks, start = [dataset.features], model.schema.feature_count
    derived_features: dict[int, tuple[int, ...]] = {}
    for index, encoder in enumerate(model.encoders):
        stop = start + len(encoder.statistic_names)
        if index in training_values:
            blocks.append(training_values[index])
            derived_features |= dict.fromkeys(range(start, stop), encoder.source_features)
        else:
            codes = [dataset.features[:, feature] for feature in encoder.source_features]
            blocks.append(_reserve_or_move(look_up_statistics(encoder, codes, device), budget))
        start = stop
    features = _concatenate_blocks(blocks, budget)
    return replace(dataset, features=features, derived_features=derived_features)


def _encode_validation_set(
    dataset: Dataset, model: BoostedModel, budget: MemoryBudget, device: Device
) -> Dataset:
    features = dataset.features
    feature_count = features.shape[1] + len(list_derived_sources(model.encoders))
    if not budget.try_reserve(len(features) * feature_count * features.itemsize):
        features = to_host(features)
    return replace(dataset, features=append_derived_features(features, model.encoders, device))
