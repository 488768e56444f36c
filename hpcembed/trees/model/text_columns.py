"""Storage of the rules by which a model interprets the strings of its input columns."""

from dataclasses import asdict, replace

import numpy as np

from hpcembed.readers.dates import DOTTED_TIME_ORDER
from hpcembed.readers.tables.schema import Schema, TokenUsage

_FOLDS_CASE = "folds_case"


def text_rules_to_datasets(schema: Schema) -> dict[str, np.ndarray]:
    """Return the datasets of `schema.embedded_tokens` and `schema.folds_case`."""
    datasets = {
        f"tokens/{feature}/{name}": np.array(tokens, object)
        for feature, usage in schema.embedded_tokens.items()
        for name, tokens in asdict(usage).items()
    }
    if schema.folds_case and any(labels.dtype == object for labels in schema.categories.values()):
        datasets[_FOLDS_CASE] = np.array(1, np.uint8)
    return datasets


def add_text_rules(schema: Schema, datasets: dict[str, np.ndarray]) -> Schema:
    """Return `schema` with the rules that `text_rules_to_datasets` has stored."""
    groups = [path.removesuffix("/labels") for path in datasets if path.startswith("tokens/")]
    embedded_tokens = {
        int(group.removeprefix("tokens/")): TokenUsage(
            tuple(datasets[f"{group}/labels"]), tuple(datasets[f"{group}/markers"])
        )
        for group in groups
        if not group.endswith("/markers")
    }
    folds_case = bool(datasets.get(_FOLDS_CASE, False))
    return replace(schema, embedded_tokens=embedded_tokens, folds_case=folds_case)


def has_version_2_text_rules(schema: Schema) -> bool:
    """Return whether a reader of format version 1 would misread the model's training table."""
    if any(encoding.order == DOTTED_TIME_ORDER for encoding in schema.date_encodings.values()):
        return True
    # Such a reader treats a token as missing unless it is a key.
    for name, lookup in schema.embeddings.items():
        if usage := schema.embedded_tokens.get(schema.get_features_by_input_column()[name]):
            token_keys = {*usage.labels, *usage.markers}.intersection(lookup.keys)
            if token_keys != set(usage.labels):
                return True
    return False
