"""Errors for jobs that exceed device memory."""

import numpy as np
import pytest
import scipy.sparse
from support import datasets

from hpcembed import InputError, Line, Node2Vec, Word2Vec
from hpcembed.runtime.devices import cpu
from hpcembed.runtime.devices.base import FreeMemory


def test_vectors_that_exceed_memory_are_rejected_with_their_sizes(device, context, monkeypatch):
    free_memory = FreeMemory(unallocated_bytes=7_000_000, pooled_bytes=1_000_000)
    monkeypatch.setattr(type(context.device), "get_free_memory", lambda _: free_memory)
    required = {"cpu": r"12\.4", "cuda": r"8\.3"}[device]  # a GPU's result is in host memory
    pattern = rf"cannot fit .* at least {required} MB \(tables 8\.3 MB.* and 8\.0 MB is free; "
    pattern += "every rank"
    with pytest.raises(InputError, match=pattern):
        Line(dim=1024, order=2, device=device).fit(np.arange(1000).reshape(-1, 2))


def test_table_that_exceeds_memory_is_rejected_with_its_sizes(device):
    features = scipy.sparse.eye_array(10_000_000, 60_000, format="csc", dtype=np.float32)
    estimator = datasets.make_tree_estimator("regression", device=device)
    with pytest.raises(InputError, match=r"cannot fit .* bins 1,200\.0 GB\), and .* is free"):
        estimator.fit(features, np.zeros(10_000_000))


def test_result_must_fit_in_host_memory_on_any_device(device, monkeypatch):
    monkeypatch.setattr(cpu, "read_free_host_memory", lambda: 7_000_000)
    with pytest.raises(InputError, match=r"cannot fit in the memory of .*the result 8\.2 MB"):
        Line(dim=1024, order=1, device=device).fit(np.arange(1000).reshape(-1, 2))


def test_graph_for_random_walks_must_fit_in_host_memory(monkeypatch):
    monkeypatch.setattr(cpu, "read_free_host_memory", lambda: 1_000_000)
    edges = np.random.default_rng(0).integers(1000, size=(50_000, 2))
    with pytest.raises(InputError, match=r"cannot fit in the memory .*the graph for random walks"):
        Node2Vec(dim=8, device="cpu").fit(edges)


def test_text_in_host_memory_is_not_copied_into_pages_on_the_cpu(monkeypatch, caplog):
    free_byte_counts = iter([10**9])  # before the text is read
    monkeypatch.setattr(cpu, "read_free_host_memory", lambda: next(free_byte_counts, 100_000))
    with caplog.at_level("INFO", "hpcembed"):
        Word2Vec(dim=8, epochs=1, device="cpu").fit([list("abcdefghij")] * 5000)
    assert "vocabulary: 10 words" in caplog.text
    assert "streaming" not in caplog.text
