"""Validation of a table's offsets, which a model adds to its margins."""

import numpy as np

from hpcembed.readers.tables.schema import Schema
from hpcembed.runtime.devices.base import Array
from hpcembed.runtime.errors import InputError

NON_FINITE_OFFSET_ADVICE = "if it is the logarithm of an exposure of 0, remove the row"


def validate_offsets(offsets: Array) -> Array:
    """Return `offsets` as float64, or raise InputError if one is not a finite number."""
    if offsets.dtype.kind not in "biufO":
        raise InputError(f"offsets must be numbers, not {offsets.dtype}")
    try:
        offsets = offsets.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"offsets must be numbers: {error}") from error
    if invalid_rows := np.flatnonzero(~np.isfinite(offsets))[:1].tolist():
        row = invalid_rows[0]
        raise InputError(
            f"offsets must be finite, but row {row} has {offsets[row]}; {NON_FINITE_OFFSET_ADVICE}"
        )
    return offsets


def check_offset_presence(has_offset: bool, schema: Schema) -> None:
    """Raise InputError unless a table has offsets exactly if the model of `schema` has them."""
    if has_offset and not schema.has_offset:
        raise InputError("the model's training table has no offset, so offset must be omitted")
    if schema.has_offset and not has_offset:
        name = schema.role_columns.get("offset")
        cause = "none is given" if name is None else f"this table has no column {name!r}"
        raise InputError(
            f"the model's training table has an offset, but {cause}; pass offset, which in a "
            "validation tuple is the fifth item, and in prediction may be a constant such as 0"
        )
