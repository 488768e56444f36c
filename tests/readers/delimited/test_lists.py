"""The lists of word counts and word pairs."""

import pytest

from hpcembed import InputError
from hpcembed.readers.delimited.lists import read_similarity_pairs, read_word_counts

PAIRS = "cat\tdog\t7.35\ncar\tbus\t6.5\nbig\tlarge\t9.1\nsun\tspoon\t0.54\nking\tqueen\t8.58\n"
COUNTS = "the 907\nof 511\ncat 43\ndog 38\nbus 6\n"


@pytest.fixture
def write_list(tmp_path):
    def write_text(text):
        (tmp_path / "list").write_text(text)
        return tmp_path / "list"

    return write_text


@pytest.mark.parametrize("line", ["Total\t\t32.07", "Summe\tSumme\t32", "Average\t\t6.414"])
def test_summary_of_ratings_is_rejected(write_list, line):
    with pytest.raises(InputError, match="line 6: this row contains the sums"):
        read_similarity_pairs(write_list(PAIRS + line), "utf-8")


def test_total_of_counts_is_rejected_but_the_word_total_is_kept(write_list):
    with pytest.raises(InputError, match="line 6: this row contains the sums"):
        read_word_counts(write_list(COUNTS + "total 1505\n"), "utf-8")
    words, counts = read_word_counts(write_list(COUNTS + "total 5\n"), "utf-8")
    assert (words[-1].as_py(), counts[-1]) == ("total", 5)


@pytest.mark.parametrize(
    "header", ["Word 1\tWord 2\tHuman (mean)", "Wort1\tWort2\tNote", "left\tright\tscore"]
)
def test_header_of_pairs_is_skipped(write_list, header):
    assert len(read_similarity_pairs(write_list(f"{header}\n{PAIRS}"), "utf-8")) == 5


def test_first_pair_with_a_word_as_its_rating_is_rejected(write_list):
    with pytest.raises(InputError, match=r"line 1: the rating is not a finite number.*high"):
        read_similarity_pairs(write_list(f"cup\tmug\thigh\n{PAIRS}"), "utf-8")
