"""Random changes to the bytes of a file, to its fields and lines, or to its HDF5 structure."""

import re
from contextlib import suppress

import h5py
import numpy as np

_TOKENS = [
    *(b"", b" ", b"\t", b",", b";", b"|", b":", b"=", b"\n", b"\r", b"\r\n", b'"', b'""', b"'"),
    *(b"#", b"%", b"%%", b"{", b"}", b"{}", b"[", b"]", b"[]", b"\\", b"\0", b"-", b"+", b"."),
    *(b"\xff", b"\xc3", b"\xef\xbb\xbf", b"\xff\xfe", b"\xc2\xa0", b"\xc2\x85", b"\x0b", b"\x1c"),
    *(b"0", b"1", b"-1", b"-0", b"007", b"1.5", b"1,5", b"1.234,5", b"1 234", b"1_0", b"0x1F"),
    *(b"1e30", b"-3e38", b"1e39", b"1e308", b"1e999", b"1e-320", b"1e", b"nan", b"inf", b"-inf"),
    *(b"65536", b"16777217", b"2147483647", b"2147483648", b"4294967296", b"9" * 19, b"9" * 5000),
    *(b"9223372036854775807", b"-9223372036854775808", b"NA", b"None", b"true", b"Total", b"5%"),
    *(b"0000-00-00", b"0001-01-01", b"9999-12-31", b"2024-02-30", b"31/02/24", b"25.61.61"),
    *(b"2024-01-01T23:59:60.123456789123+99:99", b"12:30 PM", b"qid:", b"qid:-1", b"0:0", b"$1"),
    *(b"{'weight': }", b"source:1", b"x" * 70_000, b"1 " * 3000),
    *(text.encode() for text in ("²", "٣", "e\u0301", "İ", "\u2212", "\U0001f600")),
]
_FIELD = re.compile(rb"[^\s,;|]+")
_FIELD_PART = re.compile(rb"\d+|[A-Za-z_]+")
_INTEGERS = [0, 1, -1, -2, 2, 3, 255, 256, 2**16, 2**31 - 1, -(2**31), 2**32, 2**63 - 1, -(2**63)]
_FLOATS = [0.0, -0.0, -1.0, 0.5, 1e-45, 1e30, -1e30, 3e38, 1e300, np.nan, np.inf, -np.inf]
_STRINGS = ["", " ", "0", "-1", "x", "a b", "a\nb", "é", "$\\x$", "words", "binary", "quantile"]
_DTYPES = ["?", "i1", "u1", "i4", ">i4", "i8", "u8", "f2", "f4", ">f4", "f8", "c8", "S3", "i4,f4"]


def mutate_bytes(data, rng):
    """Return `data` with one range of bytes changed."""
    start = rng.randrange(len(data) + 1)
    if rng.random() < 0.7:  # HDF5 files are mostly padding
        start = rng.choice(np.flatnonzero(np.frombuffer(data + b"\1", np.uint8))).item()
    if rng.random() < 0.3:  # most formats have a header or a footer
        start = rng.choice([start % 128, len(data) - start % 128])
    length = rng.choice([1, 1, 2, 4, 8, rng.randrange(1, 600)])
    selected = data[start : start + length]
    integer = rng.choice(_INTEGERS).to_bytes(8, "little", signed=True)
    replacement = rng.choice(
        [
            bytes(byte ^ 1 << rng.randrange(8) for byte in selected[:1]) + selected[1:],
            rng.randbytes(len(selected)),
            bytes(len(selected)),
            integer[: len(selected)] + selected[8:],
            b"",
            selected * 2,
            rng.choice(_TOKENS) + selected,
            None,
        ]
    )
    if replacement is None:
        return data[:start]
    return data[:start] + replacement + data[start + length :]


def mutate_text(data, rng):
    """Return `data` with one field, line, column or delimiter changed, or else some bytes."""
    lines = data.splitlines(keepends=True) or [b""]
    row = rng.randrange(min(len(lines), rng.choice([3, len(lines)])))
    token = rng.choice(_TOKENS)
    match rng.randrange(10):
        case 0 | 1 | 2:
            pattern = rng.choice([_FIELD, _FIELD_PART])
            lines[row] = _replace_field(lines[row], pattern, rng.randrange(99), token)
        case 3:
            column, pattern = rng.randrange(99), rng.choice([_FIELD, _FIELD_PART])
            lines[row:] = (_replace_field(x, pattern, column, token[:40]) for x in lines[row:])
        case 4:
            lines[row : row + 1] = rng.choice([[], [lines[row]] * 2, [token + b"\n", lines[row]]])
        case 5:
            lines = rng.choice([lines[:row], lines[row:], lines[::-1], lines[row : row + 1]])
        case 6:
            return data.replace(rng.choice([b" ", b",", b"\t", b";", b"\n", b"."]), token[:40])
        case 7:
            offset = rng.choice([0, len(lines[row].rstrip()), rng.randrange(len(lines[row]) + 1)])
            lines[row] = lines[row][:offset] + token + lines[row][offset:]
        case _:
            return mutate_bytes(data, rng)
    return b"".join(lines)


def _replace_field(line, pattern, index, token):
    fields = list(pattern.finditer(line))
    if not fields:
        return line
    start, stop = fields[index % len(fields)].span()
    return line[:start] + token + line[stop:]


def delete_checksums(path):
    with h5py.File(path, "r+") as file:
        for item in [file, *map(file.get, _list_datasets(file))]:
            item.attrs.pop("checksum", None)


def mutate_hdf5(path, rng):
    """Change one dataset or attribute of an HDF5 file in place, and return its name."""
    with h5py.File(path, "r+") as file:
        attributes = [
            (group, name) for group in (file, file.get("params", file)) for name in group.attrs
        ]
        names = _list_datasets(file)
        if attributes and (not names or rng.random() < 0.25):
            group, name = rng.choice(attributes)
            value = group.attrs.pop(name)
            if rng.random() < 0.8:
                group.attrs[name] = _mutate_value(value, rng)
            return f"attribute {name}"
        # Most datasets of a small result are timings and provenance.
        weights = [0.1 if name.startswith(("prov", "history/sec")) else 1 for name in names]
        name = rng.choices(names, weights)[0] if names else "/"
        with suppress(ValueError, KeyError):  # an earlier mutation took the name
            _mutate_dataset(file, name, rng)
        return f"dataset {name}"


def _list_datasets(file):
    names = []
    file.visit(names.append)
    return [name for name in names if isinstance(file[name], h5py.Dataset)]


def _mutate_dataset(file, name, rng):
    match rng.randrange(14):
        case 0:
            del file[name]
        case 1:
            del file[rng.choice([name, name.rpartition("/")[0] or name])]
            file.create_group(name)
        case 2:
            parts = name.split("/")
            parts[rng.randrange(len(parts))] = rng.choice(["0", "1", "7", "-1", "²", "x", "0/x"])
            with suppress(OSError, RuntimeError):
                rng.choice([file.move, file.copy])(name, "/".join(parts))
        case _:
            value = _mutate_value(file[name][()], rng)
            del file[name]
            file[name] = value


def _mutate_value(value, rng):
    """Return a value that h5py can store, with another element, length, shape or type."""
    array = np.array(0 if isinstance(value, h5py.Empty) else value)
    is_text = array.dtype.kind in "OUS"
    if is_text:
        array = array.astype(h5py.string_dtype())
    rows = np.atleast_1d(array)
    row = rng.choice([0, len(rows) - 1, rng.randrange(len(rows) + 1)])
    match rng.randrange(12):
        case 0:
            return np.concatenate([rows[:row], rows[row + 1 :]], dtype=rows.dtype)
        case 1:
            return np.concatenate([rows[: row + 1], rows[row:]], dtype=rows.dtype)
        case 2:
            shapes = [rows[:0], rows[:1], rows[::-1], rows[..., :0], rows[..., 1:], rows.T]
            return rng.choice([*shapes, rows[None], rows.ravel()])
        case 3 if is_text or array.dtype.kind == "V":
            return np.zeros(array.shape, rng.choice(_DTYPES))
        case 3:
            with np.errstate(all="ignore"):
                return array.real.astype(rng.choice(_DTYPES))
        case 4:
            scalars = [*_INTEGERS, *_FLOATS, *_STRINGS]
            return rng.choice([rng.choice(scalars), rng.choice(scalars), h5py.Empty("f4")])
    if array.size and array.dtype.kind != "V":
        index = rng.choice(
            [0, -1, rng.randrange(array.size), rng.randrange(array.size), slice(None)]
        )
        other_element = array.flat[rng.randrange(array.size)]
        if is_text:
            candidates = [other_element, b"\xff", *_STRINGS]
        else:
            extremes = _FLOATS if array.dtype.kind == "f" else _INTEGERS
            candidates = [other_element, other_element.item() + 1, *rng.sample(extremes, 4)]
        element = rng.choice(candidates)
        with np.errstate(all="ignore"):
            array.flat[index] = element if is_text else np.array(element).astype(array.dtype)
    return array
