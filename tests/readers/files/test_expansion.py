"""Symbolic links and repeated files in the input."""

import pytest

from hpcembed import InputError
from hpcembed.readers.files.expansion import expand_paths


@pytest.fixture
def shards(tmp_path):
    """The two files of the directory `tmp_path/year=2024`."""
    (tmp_path / "year=2024").mkdir()
    paths = [tmp_path / "year=2024" / name for name in ("a.csv", "b.csv")]
    for path in paths:
        path.write_text("1\n")
    return paths


@pytest.mark.parametrize(
    "patterns",
    [[""], ["*"], ["**/*.csv"], ["latest", "year=2024"], ["", "year=2024/a.csv"]],
)
def test_each_file_is_listed_once_by_its_real_path(tmp_path, shards, patterns):
    (tmp_path / "latest").symlink_to("year=2024")
    (tmp_path / "zz.csv").symlink_to(shards[0])
    assert sorted(expand_paths([f"{tmp_path}/{pattern}" for pattern in patterns])) == shards


def test_path_repeated_verbatim_repeats_its_file(shards):
    paths = [shards[0], shards[1], shards[0]]
    assert expand_paths(list(map(str, paths))) == paths


def test_links_to_files_outside_the_directory_are_followed(tmp_path, shards):
    (tmp_path / "view").mkdir()
    (tmp_path / "view" / "all").symlink_to(shards[0].parent)
    expected = [tmp_path / "view" / "all" / path.name for path in shards]
    assert expand_paths([f"{tmp_path}/view"]) == expected


def test_link_cycles_are_not_followed(tmp_path, shards):
    for name in ("parent", "root"):
        (shards[0].parent / name).symlink_to(tmp_path)
    assert expand_paths([str(tmp_path)]) == shards


@pytest.mark.parametrize("pattern", ["", "*/*.csv", "year=2024/c.csv"])
def test_dangling_link_raises_error_that_names_it(tmp_path, shards, pattern):
    (shards[0].parent / "c.csv").symlink_to("purged.csv")
    with pytest.raises(InputError, match=r"c\.csv is a symbolic link to purged\.csv, which does"):
        expand_paths([f"{tmp_path}/{pattern}"])


def test_backups_and_uncommitted_spark_output_are_skipped(tmp_path, shards):
    (tmp_path / "_temporary").mkdir()
    (tmp_path / "_temporary" / "a.csv").write_text("1\n")
    (tmp_path / "year=2024" / "a.csv~").write_text("1\n")
    assert expand_paths([str(tmp_path)]) == shards


def test_file_beside_its_compressed_form_raises_error(tmp_path, shards):
    shards[0].with_suffix(".csv.gz").touch()
    with pytest.raises(InputError, match=r"both .*a\.csv and its compressed form a\.csv\.gz"):
        expand_paths([str(tmp_path)])
    assert expand_paths([f"{tmp_path}/*/*.csv"]) == shards
