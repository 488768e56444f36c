"""The conversion of a sparse table's stored values to float32."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from hpcembed.readers.precision.criterion import choose_encoding
from hpcembed.readers.precision.encoding import NumberEncoding
from hpcembed.readers.precision.samples import allgather_sample, select_sample_rows
from hpcembed.readers.precision.screening import screen_sparse_features
from hpcembed.runtime.distributed.mpi import Communicator

_SCREENED_VALUES = 1 << 17
# They give zero a float32 of its own, so that it can still be recognized as an implicit value.
_ZERO_SEPARATORS = np.array([0, np.finfo(np.float64).smallest_subnormal], np.longdouble)


def encode_sparse_features(
    csr: Any, model_encodings: dict[int, NumberEncoding] | None, communicator: Communicator
) -> tuple[Any, dict[int, NumberEncoding]]:
    """Collective. Return a canonical CSR array with its values as float32, and their encodings.

    If `model_encodings` is None, the encodings are chosen from the rows of all ranks.
    """
    encodings = dict(model_encodings or {})
    features = _find_suspects(csr, communicator) if model_encodings is None else sorted(encodings)
    with np.errstate(over="ignore"):
        encoded_values = csr.data.astype(np.float32, copy=bool(features))
    for feature, entries in _iter_entries(csr, features):
        values = csr.data[entries].astype(np.longdouble)
        if model_encodings is None and (encoding := _choose_encoding(values, communicator)):
            encodings[feature] = encoding
        if feature in encodings:
            encoded_values[entries] = encodings[feature].encode_values(values)
    return type(csr)((encoded_values, csr.indices, csr.indptr), csr.shape), encodings


def _find_suspects(csr: Any, communicator: Communicator) -> list[int]:
    """Collective. Return the sorted features that have collisions in a sample of the rows."""
    total_row_count = communicator.allreduce_count(csr.shape[0])
    total_value_count = communicator.allreduce_count(csr.nnz)
    sample_size = max(total_row_count * _SCREENED_VALUES // max(total_value_count, 1), 2)
    sample = csr[select_sample_rows(csr.shape[0], sample_size, communicator)]
    dtype = np.float64 if csr.dtype.kind == "f" and csr.dtype.itemsize <= 8 else np.longdouble
    features = np.concatenate(communicator.allgather(sample.indices))
    values = np.concatenate(communicator.allgather(sample.data.astype(dtype)))
    return screen_sparse_features(features, values).tolist()


def _iter_entries(csr: Any, features: list[int]) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each of the sorted `features` with its indices into `csr.data`, in row order."""
    if features:
        entries = np.flatnonzero(np.isin(csr.indices, features))
        entries = entries[csr.indices[entries].argsort(kind="stable")]
        starts = csr.indices[entries].searchsorted(features)
        yield from zip(features, np.split(entries, starts[1:]), strict=True)


def _choose_encoding(values: np.ndarray, communicator: Communicator) -> NumberEncoding | None:
    """Collective. Return the encoding of a feature, given its local stored `values`."""
    sample = allgather_sample([len(values)], lambda _, indices: values[indices], communicator)
    encoding = choose_encoding(sample)
    if encoding and encoding.origin:
        separators = sorted({*encoding.separators, *_ZERO_SEPARATORS})
        return replace(encoding, separators=tuple(separators))
    return encoding
