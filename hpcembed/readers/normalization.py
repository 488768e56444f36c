"""Unicode normalization to NFC, for which pyarrow 25 and earlier return NFD."""

import unicodedata
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

# Hangul vowels and final consonants compose by arithmetic, so they are in no decomposition.
_HANGUL_JAMO_RANGE = "\u1161-\u11c2"
# These are rare and slow to scan, so all count as candidates. They omit emoji and most ideographs.
_SUPPLEMENTARY_RANGES = "\U00010000-\U0001efff\U0002f800-\U0002ffff"


def convert_to_nfc(strings: pa.Array) -> pa.Array:
    """Return `strings` in NFC."""
    # On decomposed text, pyarrow is several times as fast as unicodedata, and releases the GIL.
    if _can_arrow_compose():
        return pc.utf8_normalize(strings, "NFC")
    is_non_ascii = pc.invert(pc.string_is_ascii(strings)).fill_null(False)
    if not is_non_ascii.true_count:
        return strings
    matches = pc.match_substring_regex(strings.filter(is_non_ascii), _build_candidate_pattern())
    is_candidate = pc.replace_with_mask(is_non_ascii, is_non_ascii, matches)
    candidates = strings.filter(is_candidate).to_pylist()
    if not candidates:
        return strings
    normalized = [unicodedata.normalize("NFC", candidate) for candidate in candidates]
    return pc.replace_with_mask(strings, is_candidate, pa.array(normalized, strings.type))


@cache
def _can_arrow_compose() -> bool:
    return pc.utf8_normalize("e\N{COMBINING ACUTE ACCENT}", "NFC").as_py() == "é"


@cache
def _build_candidate_pattern() -> str:
    """Return a regular expression that matches every string that is not in NFC.

    Such a string has a character that NFC replaces, a character that composes with a preceding
    one, or two adjacent combining marks, which NFC may reorder.
    """
    characters = list(map(chr, range(0x10000)))
    unstable_characters = set()
    for character in filter(unicodedata.decomposition, characters):
        if not unicodedata.is_normalized("NFC", character):
            unstable_characters.add(character)
        else:
            unstable_characters.update(unicodedata.normalize("NFD", character)[1:])
    unstable = "".join(sorted(unstable_characters))
    marks = "".join(filter(unicodedata.combining, characters))
    return f"[{unstable}{_HANGUL_JAMO_RANGE}{_SUPPLEMENTARY_RANGES}]|[{marks}]{{2}}"
