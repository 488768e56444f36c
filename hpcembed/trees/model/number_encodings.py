"""Conversion of a model's number encodings to and from the datasets under /numbers."""

import numpy as np

from hpcembed.readers.precision.encoding import NumberEncoding


def encodings_to_datasets(encodings: dict[int, NumberEncoding]) -> dict[str, np.ndarray]:
    datasets = {}
    for feature, encoding in encodings.items():
        datasets[f"numbers/{feature}/origin"] = np.array(encoding.origin)
        datasets[f"numbers/{feature}/exponent"] = np.array(encoding.exponent)
        # np.longdouble is not portable, so each separator is stored as the sum of two float64.
        separators = np.array(encoding.separators, np.longdouble)
        terms = [separators, separators - separators.astype(np.float64)]
        datasets[f"numbers/{feature}/separators"] = np.stack(terms, axis=1, dtype=np.float64)
    return datasets


def encodings_from_datasets(datasets: dict[str, np.ndarray]) -> dict[int, NumberEncoding]:
    features = {path.split("/")[1] for path in datasets if path.startswith("numbers/")}
    return {
        int(feature): NumberEncoding(
            datasets[f"numbers/{feature}/origin"].item(),
            int(datasets[f"numbers/{feature}/exponent"]),
            tuple(
                np.sort(datasets[f"numbers/{feature}/separators"].sum(axis=1, dtype=np.longdouble))
            ),
        )
        for feature in sorted(features)
    }
