"""Conversion to NFC, with pyarrow's kernel and with the substitute for pyarrow 25."""

import sys
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from hpcembed.readers import normalization
from hpcembed.readers.normalization import convert_to_nfc
from hpcembed.readers.spellings import unify_spellings
from hpcembed.readers.text.tokenizer import tokenize_text
from hpcembed.runtime.distributed.mpi import Communicator


@pytest.fixture(autouse=True, params=["installed pyarrow", "pyarrow 25"])
def select_arrow_kernel(request, monkeypatch):
    if request.param == "pyarrow 25":
        normalize = pc.utf8_normalize
        monkeypatch.setattr(
            pc, "utf8_normalize", lambda strings, form: normalize(strings, form.replace("C", "D"))
        )
    normalization._can_arrow_compose.cache_clear()
    yield
    normalization._can_arrow_compose.cache_clear()


def test_every_character_matches_unicodedata():
    characters = [
        character
        for character in map(chr, range(sys.maxunicode + 1))
        if unicodedata.combining(character) or not unicodedata.is_normalized("NFD", character)
    ]
    decomposed = [unicodedata.normalize("NFD", character) for character in characters]
    partly_composed = [unicodedata.normalize("NFC", text[:-1]) + text[-1] for text in decomposed]
    marks = list(filter(unicodedata.combining, characters))
    rng = np.random.default_rng(0)
    with_mark = [character + marks[rng.integers(len(marks))] for character in characters * 2]
    mark_pairs = ["x" + "".join(pair) for pair in rng.choice(marks, (20_000, 2))]
    strings = characters + decomposed + partly_composed + with_mark + mark_pairs
    expected = [unicodedata.normalize("NFC", string) for string in strings]
    assert convert_to_nfc(pa.array(strings)).to_pylist() == expected


@pytest.mark.parametrize("string_type", [pa.string(), pa.large_string()])
@pytest.mark.parametrize("row_count", range(7))
def test_slices_keep_their_type_and_nulls(string_type, row_count):
    strings = pa.array(["skipped", "a", None, "\xe9", "e\u0301", "", "\0\u212b"], string_type)
    expected = pa.array(["a", None, "\xe9", "\xe9", "", "\0\xc5"], string_type)
    assert convert_to_nfc(strings[1:][:row_count]).equals(expected[:row_count])


def test_tokens_and_names_are_composed():
    spellings = pa.array(["caf\xe9", "cafe\u0301"], pa.large_string())
    assert tokenize_text(spellings, normalize=True).values.to_pylist() == ["caf\xe9"] * 2
    assert unify_spellings(spellings, Communicator()).to_pylist() == ["caf\xe9"] * 2
