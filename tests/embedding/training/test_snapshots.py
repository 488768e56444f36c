"""Snapshots of the vectors during training."""

from functools import partial

import numpy as np
import pytest
from support.datasets import make_topic_sentences

from hpcembed import InputError, Word2Vec, load

SENTENCES = make_topic_sentences()
make_word2vec = partial(Word2Vec, dim=32, sample=0)


def test_snapshots_are_complete_results(tmp_path, device):
    options = {"snapshot_every": 2, "snapshot_path": tmp_path / "words.h5", "epochs": 4}
    result = make_word2vec(device=device, **options).fit(SENTENCES)
    file_names = sorted(path.name for path in tmp_path.iterdir())
    assert file_names == ["words.epoch-2.h5", "words.epoch-4.h5"]
    intermediate, final = (load(tmp_path / name) for name in file_names)
    assert intermediate.history.loss.tolist() == result.history.loss[:2].tolist()
    assert np.array_equal(final.vectors, result.vectors)
    assert not np.array_equal(intermediate.vectors, result.vectors)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"snapshot_path": "a.h5"}, "need a snapshot_every"),
        ({"snapshot_path": "a.h5", "snapshot_every": 6}, "at most epochs=5, not 6"),
        ({"snapshot_every": 1}, "snapshot_every=1 needs a snapshot_path"),
        (
            {"init": "a.epoch-1.h5", "snapshot_every": 1, "snapshot_path": "a.h5"},
            "one of the inputs",
        ),
    ],
)
def test_invalid_snapshot_options_raise_input_error(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    make_word2vec(epochs=1, device="cpu").fit(SENTENCES).save("a.epoch-1.h5")
    with pytest.raises(InputError, match=message):
        make_word2vec(device="cpu", **options).fit(SENTENCES)
