"""Sampling of the lines of files."""

import gzip
import re

import pytest
from support.processes import run_cli

import hpcembed
from hpcembed import InputError
from hpcembed.readers.files import chunks
from hpcembed.readers.files.input_file import InputFile
from hpcembed.sampling.lines import sample_lines
from hpcembed.sampling.options import LineSampleOptions


@pytest.fixture(params=[5, 1 << 20], ids=["one line per chunk", "single chunk"])
def sample_files(request, monkeypatch, tmp_path):
    """A function that writes `contents` by file name, samples it and returns the output bytes."""
    monkeypatch.setattr(chunks, "CHUNK_BYTES", request.param)

    def write_and_sample(contents, count, header=None, output="out.txt", device="cpu"):
        for name, content in contents.items():
            (tmp_path / name).write_bytes(content)
        paths = [tmp_path / name for name in contents]
        options = LineSampleOptions(device=device, seed=0)
        sample_lines(paths, count, tmp_path / output, header, options, None)
        with InputFile(tmp_path / output).open_stream() as stream:
            return stream.read()

    return write_and_sample


def test_sampled_lines_match_sampled_indices(sample_files, device):
    lines = [b"line %d\n" % index for index in range(100)]
    contents = {
        "a": b"".join(lines[:33]),
        "empty": b"",
        "b.gz": gzip.compress(b"".join(lines[33:])),
    }
    expected = b"".join(lines[index] for index in hpcembed.sample(100, 9, seed=0))
    assert sample_files(contents, 9, device=device) == expected


@pytest.mark.parametrize("output", ["out.csv", "out.csv.gz", "out.xz", "out.zst"])
def test_csv_output_has_one_header_and_unmodified_rows(sample_files, output):
    contents = {
        "1.csv": b'\xef\xbb\xbf\r\nname,size\r\n"caf\xe9, ""x""",1\r\n  \r\n5" pipe,2',
        "2.CSV": b"name,size\n\n c ,3\n",
    }
    expected = b'name,size\n"caf\xe9, ""x""",1\n5" pipe,2\n c ,3\n'
    assert sample_files(contents, 3, output=output) == expected


def test_quoted_line_breaks_are_preserved_and_preamble_is_dropped(sample_files):
    rows = b'a,"long\nname"\n1,"two\n\nlines"\n3,4\n'
    assert sample_files({"t.csv": b"Report\n\n" + rows}, 2) == rows


@pytest.mark.parametrize(
    ("name", "first_line", "header", "is_header"),
    [
        ("t.csv", b"1.5,2\n", None, False),
        ("t.csv", b",0,1\n", None, True),
        ("t.csv", b",2019,2020\n", None, True),
        ("t.tsv", b'a\tb\tsaid,"hi\n', None, True),
        ("t.csv", b"a,b\n", False, False),
        ("t.txt", b"a,b\n", None, False),
        ("t.txt", b"a,b\n", True, True),
    ],
)
def test_header_detection(sample_files, name, first_line, header, is_header):
    expected = first_line if is_header else b""
    assert sample_files({name: first_line + b"3,4\n"}, 0, header) == expected


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"t.csv": b"a\n1\n"}, "count=2 exceeds the 1 lines"),
        ({"1.csv": b"a,b\n1,2\n", "2.csv": b"b,a\n1,2\n"}, "different headers"),
        ({"t.csv": b'a,b\n1,2\n3,"two\n4,"lines"\n'}, "line 3: a quote is not closed"),
        ({"t.csv": b'a, "long\nname\n1,2\n3,4\n'}, "line 1: a quote is not closed"),
        ({"t.parquet": b"PAR1\0\n\n"}, "zero byte in a text file"),
        ({"t.parquet": b"PAR1\x15\0\n\n"}, "is a Parquet file, but lines can be sampled only"),
    ],
)
def test_invalid_input_raises_descriptive_error_and_writes_nothing(
    sample_files, tmp_path, contents, message
):
    with pytest.raises(InputError, match=message):
        sample_files(contents, 2)
    assert {path.name for path in tmp_path.iterdir()} == set(contents)


def test_glob_after_output_flag_does_not_overwrite_input(sample_files, tmp_path):
    (tmp_path / "1.csv").write_text("original")
    with pytest.raises(InputError, match="a glob that follows -o"):
        sample_files({"2.csv": b"a\n1\n"}, 1, output="1.csv")
    assert (tmp_path / "1.csv").read_text() == "original"


def test_header_is_found_after_byte_order_mark_and_blank_lines(sample_files):
    assert sample_files({"t.csv": b"\xef\xbb\xbf\n\n\n\n\n\na\n1\n"}, 1) == b"a\n1\n"


def test_sample_command_on_several_ranks(tmp_path, device):
    arguments = ["--population", "2**50", "--count", "1e5", "--seed", 2, "--device", device]
    run_cli("sample", *arguments, "-o", tmp_path / "s.h5", rank_count=3)
    assert (hpcembed.load(tmp_path / "s.h5") == hpcembed.sample(2**50, 10**5, seed=2)).all()

    table_path, output_path = tmp_path / "t.csv", tmp_path / "out.csv.gz"
    table_path.write_text("row\n" + "".join(f"{index}\n" for index in range(999)))
    arguments = [table_path, "--count", 50, "--device", "cpu", "-o", output_path]
    log = run_cli("sample", *arguments, rank_count=3).stderr
    (seed,) = re.findall(r"^seed: (\d+)$", log, re.MULTILINE)
    rows = gzip.decompress(output_path.read_bytes()).decode().split()
    assert rows == ["row", *map(str, hpcembed.sample(999, 50, seed=int(seed)))]
    assert {path.name for path in tmp_path.iterdir()} == {"s.h5", "t.csv", "out.csv.gz"}

    process = run_cli("sample", "--count", 1, "-o", tmp_path / "x", expected_exit_code=2)
    assert "either files" in process.stderr
