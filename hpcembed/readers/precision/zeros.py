"""The position of the value 0, which matters for sparse input, in features that have an origin."""

from typing import Any

import numpy as np

from hpcembed.readers.precision.encoding import NumberEncoding
from hpcembed.readers.tables.table import is_sparse


def swap_zeros(features: Any, encodings: dict[int, NumberEncoding]) -> Any:
    """Return `features` with 0 and the encoding of 0 exchanged in each feature that has an origin.

    The result is zero exactly where the input table is. A second call restores the features.
    """
    zeros = {
        feature: encoding.encode_values(np.zeros(1, np.longdouble)).item()
        for feature, encoding in encodings.items()
        if encoding.origin
    }
    if not zeros:
        return features
    swapped = features.tocsr(copy=True) if is_sparse(features) else features.copy()
    for feature, zero in zeros.items():
        if is_sparse(features):
            values, index = swapped.data, swapped.indices == feature
        else:
            values, index = swapped, np.s_[:, feature]
        column = values[index]
        values[index] = np.where((column == 0) | (column == zero), zero - column, column)
    return swapped.asformat(features.format) if is_sparse(features) else swapped
