"""`hpcembed.sample`, in memory and to a file."""

from dataclasses import fields

import h5py
import numpy as np
import pytest

import hpcembed
from hpcembed import InputError
from hpcembed.runtime.devices.base import to_host
from hpcembed.sampling.options import SampleOptions


@pytest.mark.parametrize(
    ("population", "count", "dtype"),
    [
        (2**50, 2**22, "int64"),
        (2**32, 10**6, np.uint32),
        (2**31, 9, "int32"),
        (10**6, 10**6 - 1, "int32"),
        # Enough subranges that a GPU's float32 count is ambiguous for some of them.
        *((2**bits, 2**22, "int64") for bits in (36, 46, 62)),
    ],
)
def test_large_dense_and_32_bit_samples_match_single_thread(device, population, count, dtype):
    indices = hpcembed.sample(population, count, seed=3, dtype=dtype, device=device)
    assert (indices.dtype, len(indices)) == (dtype, count)
    assert isinstance(indices, np.ndarray) == (device == "cpu")
    assert np.array_equal(to_host(indices), hpcembed.sample(population, count, seed=3, threads=1))
    assert (np.diff(to_host(indices).astype(np.int64), append=population) > 0).all()


def test_calls_without_seed_are_independent_and_log_their_seeds(caplog):
    with caplog.at_level("INFO", "hpcembed"):
        samples = [hpcembed.sample(10**6, 100).tolist() for _ in range(2)]
    assert samples[0] != samples[1]
    seeds = [int(line.split()[1]) for line in caplog.messages if line.startswith("seed: ")]
    assert [hpcembed.sample(10**6, 100, seed=seed).tolist() for seed in seeds] == samples


@pytest.mark.parametrize("count", [0, 50_000])
def test_output_file_is_written_in_chunks(device, monkeypatch, tmp_path, count):
    monkeypatch.setattr("hpcembed.sampling.indices._INDICES_PER_CHUNK", 5000)
    assert hpcembed.sample("2**40", count, output=tmp_path / "s.h5", device=device) is None
    with h5py.File(tmp_path / "s.h5") as file:
        assert (file.attrs["kind"], file["params"].attrs["population"]) == ("sample", 2**40)
        stored_seed = file["params"].attrs["seed"]
        assert np.array_equal(file["indices"], hpcembed.sample(2**40, count, seed=stored_seed))
    assert len(hpcembed.load(tmp_path / "s.h5")) == count


def test_output_larger_than_disk_is_rejected_and_preserves_existing_file(tmp_path):
    hpcembed.sample(9, 2, output=tmp_path / "s.h5", device="cpu")
    with pytest.raises(InputError, match="GB is free"):
        hpcembed.sample(2**62, 2**55, output=tmp_path / "s.h5", device="cpu")
    assert [len(hpcembed.load(path)) for path in tmp_path.iterdir()] == [2]


@pytest.mark.parametrize("size", [1000, 1e3, "1e3", "10**3", " 10^3", "1_000", np.int16(1000)])
def test_sizes_accept_common_notations(size):
    assert hpcembed.sample(size, size).tolist() == list(range(1000))


@pytest.mark.parametrize(
    ("population", "count", "options", "message"),
    [
        (5, 6, {}, "count=6 exceeds population=5"),
        (2**62, 2**55, {}, "cannot fit in the .*memory.*specify an output file"),
        (5, -1, {}, "count must be an integer"),
        (5.5, 1, {}, "population must be an integer"),
        (2**62 + 1, 1, {}, "from 0 to 2"),
        ("1e999999999", 1, {}, "from 0 to 2"),
        (5, "nan", {}, "not 'nan'"),
        (5, "few", {}, "not 'few'"),
        (5, True, {}, "not True"),
        (2**31 + 1, 1, {"dtype": "int32"}, "dtype=int32 cannot represent"),
        (5, 1, {"dtype": "float32"}, "dtype must be one of"),
    ],
)
def test_invalid_arguments_raise_descriptive_error(population, count, options, message):
    with pytest.raises(InputError, match=message):
        hpcembed.sample(population, count, **options)


def test_docstring_lists_every_option():
    docstring = hpcembed.sample.__doc__
    assert all(f"\n{option.name} : " in docstring for option in fields(SampleOptions))
