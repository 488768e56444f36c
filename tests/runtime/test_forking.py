"""Use of hpcembed in a process that is forked after the parent has trained."""

from support.processes import run_python

PROGRAM = """
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor
import numpy as np
import hpcembed

X = np.random.default_rng(0).random((500, 3))
model = hpcembed.BoostedTreesRegressor(rounds=3, device=sys.argv[1]).fit(X, X[:, 0])
model.set_params(device="auto")

def compute_results():
    return model.predict(X), hpcembed.sample(10**9, 10**4, seed=1)

def draw_sample():
    return hpcembed.sample(10**9, 9).tolist()

expected_predictions, expected_indices = compute_results()
with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
    predictions, indices = pool.submit(compute_results).result()
    assert pool.submit(draw_sample).result() != draw_sample()
np.testing.assert_allclose(predictions, expected_predictions, rtol=1e-6)
np.testing.assert_array_equal(indices, expected_indices)
"""


def test_forked_worker_predicts_and_samples(device, monkeypatch):
    if device == "cuda":
        monkeypatch.setenv("SLURM_GPUS_ON_NODE", "1")  # otherwise forbids falling back to the CPU
    process = run_python("-c", PROGRAM, device)
    assert process.returncode == 0, process.stderr
