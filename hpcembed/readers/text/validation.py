"""Detection of corpora that are neither plain text files nor lists of words."""

import glob
import os
import re
from codecs import BOM_UTF8

from hpcembed.readers.files.chunks import Chunk
from hpcembed.readers.files.input_file import InputFile, strip_compression_suffix
from hpcembed.readers.files.signatures import read_prefix, reject_foreign_format
from hpcembed.runtime.errors import InputError

_EXPECTED = "a corpus must be plain text; write only the text to a file, one document per line"
_DELIMITERS_BY_SUFFIX = {".csv": rb'[,;\t|"]', ".tsv": rb"\t"}
_HEADER = re.compile(rb'"?\w*"?(?:([,;\t|])"?\w+"?)+\r?\n(?=[^\n]*\1)')
_TEXT_COLUMN_NAME = re.compile(
    rb"(?i)(?<![a-z])(?:text|body|content|sentence|review|title|message|comment|tweet|abstract)\b"
)
_PATH_LIKE = re.compile(r"^\S*[/*]|\.\w{1,8}$")
_SAMPLED_STRING_COUNT = 100


def require_plain_text(file: InputFile) -> None:
    """Raise InputError if `file` has a format whose syntax and metadata would become words."""
    prefix = read_prefix(file).data.removeprefix(BOM_UTF8)
    reject_foreign_format(Chunk(file, 0, prefix), _EXPECTED)
    suffix = strip_compression_suffix(file.path).suffix.lower()
    if suffix in _DELIMITERS_BY_SUFFIX and re.search(_DELIMITERS_BY_SUFFIX[suffix], prefix):
        raise InputError(
            f"{file} is a {suffix[1:].upper()} table, but {_EXPECTED}. If it is plain text, "
            "rename it to .txt"
        )
    header = _HEADER.match(prefix)
    if header and _TEXT_COLUMN_NAME.search(header[0]):
        format_name = "TSV" if b"\t" in header[0] else "CSV"
        raise InputError(
            f"{file} is a {format_name} table with the header "
            f"{header[0].decode().strip()!r:.80}, but {_EXPECTED}"
        )


def reject_unsplit_sentences(data: object) -> None:
    """Raise InputError if `data` holds strings of text, which would be looked up as paths."""
    items = data[:_SAMPLED_STRING_COUNT] if isinstance(data, list | tuple) else [data]
    strings = [item for item in items if isinstance(item, str)]
    text_strings = [string for string in strings if not _PATH_LIKE.search(string)]
    has_several_words = len(" ".join(text_strings).split()) > 1
    is_mostly_text = 2 * len(text_strings) > len(items)
    if has_several_words and is_mostly_text and not any(map(_matches_path, strings)):
        raise InputError(
            f"the corpus has the string {text_strings[0]!r:.60}, which names no file. A sentence "
            "must be a list of words, so split each one: [text.split() for text in sentences]"
        )


def _matches_path(string: str) -> bool:
    return os.path.lexists(string) or bool(glob.glob(string, recursive=True))  # noqa: PTH207
