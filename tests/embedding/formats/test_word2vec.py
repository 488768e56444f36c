"""Loading of word2vec and GloVe files that other tools wrote."""

import gzip

import numpy as np
import pytest

from hpcembed import InputError, load

VECTORS = np.random.default_rng(0).normal(size=(3, 4)).round(5).astype("<f4")
KEYS = [b"one", b"two", b"six"]


def encode_text(keys=KEYS, header=b"3 4\n", delimiter=b" ", line_end=b"\n"):
    rows = ([key, *(b"%.5f" % x for x in row)] for key, row in zip(keys, VECTORS, strict=True))
    return header + b"".join(delimiter.join(row) + line_end for row in rows)


def encode_binary(keys=KEYS, header=b"3 4\n", line_end=b"\n"):
    records = (key + b" " + row.tobytes() for key, row in zip(keys, VECTORS, strict=True))
    return header + b"".join(record + line_end for record in records)


def load_bytes(directory, data, name="words.vec"):
    (directory / name).write_bytes(data)
    return load(directory / name)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff2 2\r\n7 1 2.5 \r\n. . -3e0 4 \r\n\r\n",
        "7 1 2.5\n. . -3 4",
        "2 2\r7 1 2.5\r. . -3 4\r",
        "3 2\n7\t1\t2.5\n. . -3 4\n7 0 0\n",
    ],
)
def test_load_accepts_text_format_variants(tmp_path, text):
    (tmp_path / "words").write_bytes(text.encode())
    loaded = load(tmp_path / "words")
    assert loaded.keys.tolist() == ["7", ". ."]
    assert loaded.vectors.tolist() == [[1, 2.5], [-3, 4]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"3 2\na 1 2\nb 3 4\n", "contains 2 vectors, but its header declares 3"),
        (b"2 2\na \0\0\x80?\0\0\x80?\nb \0\0", "contains 1 vectors, but its header declares 2"),
        (b"2 2\na 1 2\nb 3\n", "line 3: expected a key and 2 numbers"),
        (b"2 2\na 1 2\nb 3 x\n", "line 3: a vector must contain only numbers"),
        (b"2 2\na 1 2\nb 3 nan\n", "the vector of 'b' is not finite"),
        (b"2 2\na 1 2 3\nb 3 4 5\n", "line 2: expected a key and 2 numbers"),
        (b"0.5\t1\t2\n", "neither an HDF5 file nor"),
        (b"some plain text\n", "neither an HDF5 file nor"),
        (b"", "neither an HDF5 file nor"),
    ],
)
def test_malformed_file_raises_descriptive_error(tmp_path, data, message):
    (tmp_path / "words").write_bytes(data)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "words")


@pytest.mark.parametrize("encode", [encode_text, encode_binary])
@pytest.mark.parametrize(
    ("keys", "expected_keys"),
    [
        ([b"caf\xc3", b"\xe2\x82", b"x\xf0\x9f\x98"], [r"caf\xc3", r"\xe2\x82", r"x\xf0\x9f\x98"]),
        ([b"a\xc3", b"a\xc4", b"a"], [r"a\xc3", r"a\xc4", "a"]),
        ([b"\xc2\xa0", b"a\xc2\xa0b", b"\xc2\x85"], ["\xa0", "a\xa0b", "\x85"]),
        ([b"#", b'"a', b"nan"], ["#", '"a', "nan"]),
    ],
)
def test_text_and_binary_formats_decode_the_same_keys(tmp_path, encode, keys, expected_keys):
    loaded = load_bytes(tmp_path, gzip.compress(encode(keys)), "words.gz")
    assert loaded.keys.tolist() == expected_keys
    np.testing.assert_array_equal(loaded.vectors, VECTORS)


@pytest.mark.parametrize("encode", [encode_text, encode_binary])
def test_keys_that_truncation_made_equal_keep_the_first_vector(tmp_path, encode, caplog):
    loaded = load_bytes(tmp_path, encode([b"a\xc3", b"b", b"a\xc3"]))
    assert loaded.keys.tolist() == [r"a\xc3", "b"]
    np.testing.assert_array_equal(loaded.vectors, VECTORS[:2])
    assert "repeats 1 keys" in caplog.text


@pytest.mark.parametrize(
    "data",
    [
        encode_text(line_end=b" \n"),  # fastText
        encode_text(header=b""),  # GloVe
        encode_text(header=b"\xef\xbb\xbf", line_end=b"\r\n"),
        encode_text(header=b"\n3\t4\r\n", delimiter=b"\t")[:-1],
        encode_binary(line_end=b""),  # gensim
        encode_binary(header=b"\xef\xbb\xbf3 4\r\n", line_end=b"\r\n"),
        encode_binary(header=b"\n3 4\n")[:-1],
    ],
    ids=lambda data: repr(data[:12]),
)
def test_layout_variants_load_the_same_vectors(tmp_path, data):
    loaded = load_bytes(tmp_path, data)
    assert loaded.keys.tolist() == ["one", "two", "six"]
    np.testing.assert_array_equal(loaded.vectors, VECTORS)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (encode_text([b"a", b"caf\xe9s", b"c"]), "line 3: the key is not UTF-8; convert"),
        (encode_text([b"a", b"b\0", b"c"]), "line 3: zero byte"),
        (encode_text(header=b"2 4\n"), "contains 3 vectors, but its header declares 2"),
        (encode_binary(header=b"2 4\n"), "contains 3 vectors, but its header declares 2"),
        (encode_binary(header=b"3 3\n"), "is not followed by exactly 3 floats"),
        (encode_binary([b"a", b"new york", b"c"]), "key 'new' is not followed by exactly 4"),
        (encode_binary([b"new york", b"b", b"c"], line_end=b""), "key 'new' is not followed"),
        (encode_binary([b"a", b"b", b"new york"], line_end=b""), "key 'new' is not followed"),
        (encode_text()[:-3], "line 4: the file is truncated inside its last number"),
        (encode_text(header=b"")[:-2], "line 3: the file is truncated inside its last number"),
        (b"a 0.1 0.2\nb 0.3 0.4 c 0.5 0.6\n", "line 2: expected a key and 2 numbers"),
        (b"2 2\na 1,5 2,5\nb 3,5 4,5\n", "line 2: a vector must contain only numbers"),
        (b"2 2\na NaN 2.5\nb 3.5 4.5\n", "the vector of 'a' is not finite"),
        (b"a 1 2\nb 3 1e39\n", "the vector of 'b' is not finite"),
        (b"a" + b" 1" * 100_000 + b" x\n", "neither an HDF5 file nor"),
        (b"9" * 5000 + b" 2\na 1 2\n", "line 2: expected a key and 1 numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_file_that_would_load_wrong_values_is_rejected(tmp_path, data, message):
    with pytest.raises(InputError, match=message) as exception_info:
        load_bytes(tmp_path, data)
    assert "--encoding" not in str(exception_info.value)
