"""Validation of spill files. tests/integration/test_large_input.py covers their use in training."""

import numpy as np
from support import datasets

from hpcembed import Word2Vec, __version__
from hpcembed.embedding.sources import corpus_cache
from hpcembed.embedding.sources.corpus_cache import CorpusCache
from hpcembed.runtime.checksums import compute_checksum
from hpcembed.runtime.training.history import History
from hpcembed.storage.fingerprint import Fingerprint
from hpcembed.storage.results import Result, write_result


def test_spill_file_with_dataset_names_of_version_0_1_0_is_discarded(context, tmp_path):
    text_path, spill_path = tmp_path / "text", tmp_path / "run.spill-0-of-1.h5"
    text_path.write_text("a b\n")
    file_state = (text_path.resolve(), text_path.stat().st_size, text_path.stat().st_ctime_ns)
    stamp = compute_checksum(np.array([__version__, str(file_state)], object))
    names = ("keys", "counts", "seen", "stream", "times", "bounds", "slab_bounds")
    datasets = dict.fromkeys(names, np.zeros(1))
    params = {"stamp": f"{stamp:016x}", "corpus": "0"}
    write_result(spill_path, Result("encoded text", datasets, params, History()))

    fingerprint = Fingerprint(context, is_enabled=True)
    assert CorpusCache(tmp_path / "run.h5", [text_path], [], context, fingerprint).load() is None
    assert not spill_path.exists()


def test_spill_file_that_another_job_replaced_is_not_trained_on(tmp_path, monkeypatch, caplog):
    def write_result_of_other_job(path, result):
        result.params["stamp"] = "other job"
        write_result(path, result)

    monkeypatch.setattr(corpus_cache, "allgather_min_free_bytes", lambda *_: 30_000)
    monkeypatch.setattr(corpus_cache, "write_result", write_result_of_other_job)
    text_path = datasets.write_sentences(tmp_path / "text", datasets.make_topic_sentences())
    Word2Vec(dim=16, epochs=1, device="cpu", checkpoint=tmp_path / "run.h5").fit(text_path)
    assert "was replaced by another job" in caplog.text
