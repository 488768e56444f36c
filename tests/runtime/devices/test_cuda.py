"""The use of CUDA contexts by the threads of a job, on a real GPU."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import datasets

from hpcembed import Word2Vec


def test_worker_threads_select_the_gpu_before_their_first_cuda_call(device, monkeypatch):
    """A thread that makes a call without a current context would create one on GPU 0."""
    if device != "cuda":
        pytest.skip("requires a GPU")
    from cupy.cuda import driver

    contexts_by_thread = {}
    submit = ThreadPoolExecutor.submit

    def submit_with_check(pool, function, *arguments):
        def run_task():
            contexts_by_thread.setdefault(threading.current_thread(), driver.ctxGetCurrent())
            return function(*arguments)

        return submit(pool, run_task)

    monkeypatch.setattr(ThreadPoolExecutor, "submit", submit_with_check)
    estimator = Word2Vec(dim=16, epochs=1, sample=0, max_memory="1M", device=device)
    estimator.fit(datasets.make_topic_sentences(40_000))
    assert len(contexts_by_thread) > 4
    assert set(contexts_by_thread.values()) == {driver.ctxGetCurrent()}
