"""The training schedule and the detection of divergence."""

import numpy as np
import pytest
from support.datasets import make_community_edges, make_topic_sentences

from hpcembed import DivergedError, Line, Word2Vec
from hpcembed.embedding.cpu import train as cpu_kernels


def test_learning_rate_decays_linearly_over_all_rounds(monkeypatch):
    recorded_rates = []
    train_batch = cpu_kernels.train_batch

    def record_rates(model, examples, worker_count, rng_key, learning_rates, loss_totals):
        recorded_rates.append(learning_rates)
        train_batch(model, examples, worker_count, rng_key, learning_rates, loss_totals)

    monkeypatch.setattr(cpu_kernels, "train_batch", record_rates)
    schedule = {"learning_rate": 0.05, "min_learning_rate": 0.01, "rounds_per_epoch": 2}
    Word2Vec(epochs=2, device="cpu", **schedule).fit(make_topic_sentences())
    expected_rates = [(0.05, 0.04), (0.04, 0.03), (0.03, 0.02), (0.02, 0.01)]
    np.testing.assert_allclose(recorded_rates, expected_rates)


def test_high_initial_loss_is_not_reported_as_divergence(tmp_path, device):
    edges = make_community_edges()
    options = {"order": 1, "dim": 32, "init": tmp_path / "initial.h5", "device": device}
    initial = Line(order=2, dim=32, device=device).fit(edges)
    initial.vectors += 1
    initial.save(options["init"])
    assert Line(learning_rate=1e-5, **options).fit(edges).history.loss[0] > 3
    with pytest.raises(DivergedError):
        Line(learning_rate=10, **options).fit(edges)
