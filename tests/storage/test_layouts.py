"""Files that were edited with h5py, and whose checksums were deleted as docs/files.md permits."""

import shutil

import h5py
import numpy as np
import pytest
from support.datasets import FIXTURE_DIRECTORY
from support.edited_files import DELETE, edit_file, replace_element
from support.fuzzing import inputs

import hpcembed
from hpcembed import InputError
from hpcembed.storage import results, validation

TREES, EMBEDDED, VECTORS = "trees-1.h5", "trees-embedded-1.h5", "embedding-1.h5"
CHECKPOINT = "embedding-checkpoint-1.h5"


def edit_fixture(directory, file_name, edits):
    return edit_file(shutil.copy(FIXTURE_DIRECTORY / file_name, directory), edits)


@pytest.mark.parametrize("file_name", sorted(path.name for path in FIXTURE_DIRECTORY.iterdir()))
def test_released_file_is_valid_without_checksums(tmp_path, file_name):
    path = edit_fixture(tmp_path, file_name, {"notes/mine": np.ones((2, 3), "i4,f4")})
    result, expected = results.read_result(path), results.read_result(FIXTURE_DIRECTORY / file_name)
    assert not result.is_verified
    for name, array in expected.datasets.items():
        np.testing.assert_array_equal(result.datasets[name], array, strict=True)
    assert hpcembed.inspect(path)["kind"] == expected.kind


@pytest.mark.parametrize(
    ("file_name", "name", "edit", "message"),
    [
        (VECTORS, "counts", DELETE, "/counts is missing"),
        (VECTORS, "keys", lambda keys: keys[1:], "axis 0 must have size 20, as in /counts"),
        (VECTORS, "keys", np.arange(20), "/keys has type int64, not text"),
        (VECTORS, "vectors", np.ravel, "must have 2 dimensions"),
        (VECTORS, "vectors", lambda vectors: vectors.astype("c8"), "has type complex64"),
        (VECTORS, "vectors", replace_element(-1, np.nan), "/vectors contains nan"),
        (VECTORS, "partners", replace_element(9, -np.inf), "/partners contains -inf"),
        (VECTORS, "counts", replace_element(0, -1), "/counts contains -1"),
        (VECTORS, "counts", np.full(20, 0.5), "values that int64 cannot represent"),
        (VECTORS, "held_out", [[0, 20]], r"contains 20, which is outside \[0, 19\]"),
        (VECTORS, "non_edges", [[-1, 2]], "/non_edges contains -1"),
        (VECTORS, "params/source_column", 3, "source_column=3, which must be of type str"),
        (VECTORS, "history/loss", h5py.Empty("f8"), "/history/loss has no shape"),
        (VECTORS, "params/epochs", "five", "epochs='five', which must be of type int"),
        (VECTORS, "params/dim", [1, 2], "'dim' of /params is not a number or a string"),
        (CHECKPOINT, "checkpoint/position", [3, 0], "/checkpoint/position contains 0"),
        (CHECKPOINT, "checkpoint/loss_sums", DELETE, "/checkpoint/loss_sums is missing"),
        (CHECKPOINT, "history/bytes_sent", np.zeros(9, int), "axis 0 must have size 2"),
        (CHECKPOINT, "params/fingerprint", DELETE, "no attribute 'fingerprint'"),
        (CHECKPOINT, "params/dim", 4, r"dim=4, which must be in \[8, 8\]"),
        (TREES, "nodes/value", replace_element(3, np.inf), "/nodes/value contains inf"),
        (TREES, "nodes/threshold", lambda values: values[1:], "axis 0 must have size 33"),
        (TREES, "nodes/missing_left", replace_element(0, 2), "/nodes/missing_left contains 2"),
        (TREES, "params/objective", DELETE, "no attribute 'objective'"),
        (TREES, "params/best_round", 4, r"best_round=4, which must be in \[0, 3\]"),
        (TREES, "params/absent", "none", "must be one of missing, zero, both"),
        (EMBEDDED, "dates/0/order", DELETE, "requires /dates/0/order"),
        (EMBEDDED, "dates/0/order", "year-first", "contains 'year-first'"),
        (EMBEDDED, "embedded/tables", [1], "/embedded/tables contains 1"),
        (EMBEDDED, "embedded/0/vectors", np.ones((3, 1)), "as in /embedded/0/keys"),
        ("sample-1.h5", "indices", replace_element(0, -1), "/indices contains -1"),
        ("predictions-1.h5", "predictions", np.ones((3, 2)), "as in /classes"),
    ],
)
def test_invalid_edit_is_reported_as_damage(tmp_path, file_name, name, edit, message):
    path = edit_fixture(tmp_path, file_name, {name: edit})
    with pytest.raises(InputError, match=f"{file_name} is damaged: .*{message}"):
        results.read_result(path)


def test_numbers_of_another_type_are_converted(tmp_path):
    edits = {"nodes/left": np.float64, "tree_starts": np.uint8}
    edits["nodes/value"] = lambda values: values.astype(">f8")
    rows = [[1], [3], [np.nan]]
    expected = hpcembed.load(FIXTURE_DIRECTORY / TREES).predict_proba(rows)
    model = hpcembed.load(edit_fixture(tmp_path, TREES, edits))
    np.testing.assert_array_equal(model.predict_proba(rows), expected)


def test_context_vectors_of_another_shape_are_dropped_only_if_save_wrote_them(tmp_path):
    vectors = hpcembed.load(FIXTURE_DIRECTORY / VECTORS)
    vectors.vectors = vectors.vectors[:, :2]
    vectors.save(tmp_path / "projected.h5")
    loaded = hpcembed.load(tmp_path / "projected.h5")
    assert (loaded.vectors.shape, loaded.partners) == ((20, 2), None)
    with pytest.raises(InputError, match=r"damaged: /partners does not have the shape \(20, 8\)"):
        hpcembed.load(edit_fixture(tmp_path, VECTORS, {"partners": np.ones((19, 8))}))


def test_links_of_bipartite_vectors_without_sides_are_not_evaluated(tmp_path):
    path = edit_fixture(tmp_path, VECTORS, {"params/bipartite": True, "held_out": [[0, 1]]})
    with pytest.raises(InputError, match="lack the sources or the targets"):
        hpcembed.evaluate(path)


def test_every_block_of_a_mapped_table_is_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "MIN_MAPPED_BYTES", 1)
    monkeypatch.setattr(validation, "_ELEMENTS_PER_BLOCK", 7)
    path = edit_fixture(tmp_path, VECTORS, {"vectors": replace_element(-1, np.nan)})
    with pytest.raises(InputError, match="/vectors contains nan"):
        hpcembed.load(path)


@pytest.fixture(scope="module")
def valid_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("valid")
    inputs.write_inputs(directory)
    return directory


@pytest.mark.parametrize(
    ("file_name", "edits", "message"),
    [
        ("words.checkpoint.h5", {"checkpoint/position": [9, 1]}, "position is 9, but 2 of 3"),
        ("words.checkpoint.h5", {"partners": DELETE}, "/partners is missing"),
        ("trees.checkpoint.h5", {"checkpoint/position": [3, 2]}, "6 trees do not match"),
        ("trees.checkpoint.h5", {"history/metrics/log_loss": DELETE}, "log_loss is missing"),
        (
            "trees.checkpoint.h5",
            {"feature_count": 99, "feature_names": DELETE, "importances": DELETE},
            "6 features",
        ),
    ],
)
def test_inconsistent_checkpoint_does_not_resume(
    valid_directory, tmp_path, file_name, edits, message
):
    path = edit_file(shutil.copy(valid_directory / file_name, tmp_path), edits)
    fit = inputs.fit_trees if file_name.startswith("trees") else inputs.fit_words
    with pytest.raises(InputError, match=f"is damaged: .*{message}"):
        fit(valid_directory, path)


def test_spill_file_without_checksums_is_rebuilt(valid_directory, tmp_path, caplog):
    spill_path = shutil.copy(valid_directory / "run.spill-0-of-1.h5", tmp_path)
    edit_file(spill_path, {"tokens": replace_element(0, 2**30)})
    with caplog.at_level("INFO", "hpcembed"):
        inputs.fit_words(valid_directory, shutil.copy(valid_directory / "run.h5", tmp_path))
    assert "rebuilding them" in caplog.text
