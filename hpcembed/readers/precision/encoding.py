"""The order-preserving map from a column's exact values to its float32 feature.

Exact values are arrays of `np.longdouble`, which represents every int64, uint64 and float64.
"""

from dataclasses import dataclass

import numpy as np

# GPUs flush smaller magnitudes to zero.
MIN_NORMAL = float(np.finfo(np.float32).smallest_normal)
_MAX_MAGNITUDE = 2.0**127  # so that the steps of the separators cannot overflow


@dataclass(frozen=True)
class NumberEncoding:
    """The encoding of a value x as `(x - origin) * 2**exponent`, rounded to float32.

    Values that are far from the origin, such as the sentinels -1 and 0, may round to the same
    float32. The result therefore moves away from zero by one float32 for each of the `separators`
    between the origin and x.
    """

    origin: int | float = 0  # an int if the training values were integers
    exponent: int = 0
    separators: tuple[np.longdouble, ...] = ()  # in ascending order

    def encode_values(self, values: np.ndarray) -> np.ndarray:
        """Return the float32 features of the exact `values`."""
        shifted = (values - np.longdouble(self.origin)) * np.longdouble(2) ** self.exponent
        with np.errstate(over="ignore"):
            features = shifted.astype(np.float32)
        # Neither overflow nor underflow: infinities and the origin remain distinct from the rest.
        is_regular = np.isfinite(shifted) & (shifted != 0)
        clipped = np.copysign(abs(features).clip(MIN_NORMAL, _MAX_MAGNITUDE), features)
        if self.separators:
            indices = np.array(self.separators, np.longdouble).searchsorted(values, "right")
            clipped = self._step_features(clipped, indices, direction=1)
        return np.where(is_regular, clipped, features + np.float32(0))

    def remove_separators(self, thresholds: np.ndarray) -> np.ndarray | None:
        """Return the equivalent thresholds of this encoding without separators.

        Return None if a threshold is at a separator, since it then has no equivalent.
        """
        separators = self.encode_values(np.array(self.separators, np.longdouble))
        if np.isin(thresholds, separators[separators != 0]).any():
            return None
        stepped = self._step_features(thresholds, separators.searchsorted(thresholds), direction=-1)
        return np.where(np.isfinite(thresholds) & (thresholds != 0), stepped, thresholds)

    def format_expression(self, name: str) -> str:
        """Return the formula of the origin and the exponent, applied to the variable `name`."""
        if self.origin:
            name = f"{name}{-self.origin:+}"
        if self.exponent:
            name = f"({name})*2^{self.exponent}" if self.origin else f"{name}*2^{self.exponent}"
        return name

    def _step_features(
        self, features: np.ndarray, separator_indices: np.ndarray, direction: int
    ) -> np.ndarray:
        """Change each magnitude by one float32 per separator between its index and the origin."""
        separators = np.array(self.separators, np.longdouble)
        origin_index = separators.searchsorted(np.longdouble(self.origin), "right")
        steps = direction * abs(separator_indices - origin_index)
        return (features.view(np.int32) + steps.astype(np.int32)).view(np.float32)


def round_to_float32(values: np.ndarray) -> np.ndarray:
    """Return the features of `values` without an encoding, with denormals flushed to zero."""
    with np.errstate(over="ignore"):
        features = values.astype(np.float32, copy=False)
    return np.where(abs(features) < MIN_NORMAL, np.float32(0), features)


def is_tiny(values: np.ndarray) -> np.ndarray:
    """Return a mask of the nonzero values that are denormal or zero as float32."""
    return (abs(values) < MIN_NORMAL) & (values != 0)
