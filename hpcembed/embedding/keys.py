"""Lookup of a key's row, with suggestions if the key is unknown."""

import difflib
import unicodedata
from itertools import islice
from numbers import Integral

from hpcembed.runtime.errors import InputError

_MAX_SUGGESTIONS = 3
_MAX_FUZZY_MATCHED_KEYS = 200_000  # fuzzy matching is slow, so it skips the less frequent keys


class UnknownKeyError(InputError, KeyError):
    """A key has no vector."""

    def __str__(self) -> str:
        return self.args[0]  # KeyError would add quotes


def get_row(key: object, rows: dict[str, int]) -> int | None:
    """Return the row of `key` or, if it has none, that of its NFC or NFD spelling, or None."""
    if not isinstance(key, str | Integral):
        return None
    text = str(key)
    if text in rows:
        return rows[text]
    spellings = (unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text))
    return next((rows[spelling] for spelling in spellings if spelling in rows), None)


def require_row(key: object, rows: dict[str, int]) -> int:
    """Return the result of `get_row`. Raise UnknownKeyError if there is none."""
    row = get_row(key, rows)
    if row is not None:
        return row
    if not isinstance(key, str | Integral):
        raise UnknownKeyError(f"a key must be a string or an integer, not {type(key).__name__}")
    matches = ", ".join(_find_close_matches(str(key), rows))
    hint = f"; close matches: {matches}" if matches else ""
    raise UnknownKeyError(f"{str(key)!r} has no vector{hint}")


def _find_close_matches(key: str, rows: dict[str, int]) -> list[str]:
    """Return known keys that resemble `key`, starting with those that differ only in case."""
    from hpcembed.readers.edges.sides import PREFIXES_BY_SIDE

    if side_keys := [prefix + key for prefix in PREFIXES_BY_SIDE.values() if prefix + key in rows]:
        return side_keys
    case_variants = [name for name in (key.lower(), key.capitalize(), key.upper()) if name in rows]
    fuzzy_matches = difflib.get_close_matches(
        key.lower() if case_variants else key, islice(rows, _MAX_FUZZY_MATCHED_KEYS)
    )
    return list(dict.fromkeys(case_variants + fuzzy_matches))[:_MAX_SUGGESTIONS]
