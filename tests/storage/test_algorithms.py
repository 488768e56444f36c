"""A subclass of an estimator trains, resumes and embeds as its base class does."""

import numpy as np
import pandas
import pytest
from support.datasets import make_community_edges, make_topic_sentences
from support.interrupts import interrupt_after_rounds

from hpcembed import BoostedTreesRegressor, Line, Node2Vec, Word2Vec, load
from hpcembed.storage.results import read_result, write_result

SENTENCES = make_topic_sentences()[:200]
OPTIONS = {"dim": 4, "epochs": 2, "device": "cpu", "threads": 1}


@pytest.mark.parametrize(
    ("base_class", "options"),
    [(Word2Vec, {"sample": 0}), (Line, {"samples": 1000}), (Node2Vec, {"walks": 1})],
)
@pytest.mark.parametrize("stored_name", [None, "mine"])
def test_subclass_stores_and_resumes_the_algorithm_of_its_base(
    base_class, options, stored_name, tmp_path
):
    class Mine(base_class):
        pass

    data = SENTENCES if base_class is Word2Vec else make_community_edges(community_count=2)
    path = tmp_path / "checkpoint.h5"
    with interrupt_after_rounds(1):
        Mine(checkpoint=path, **OPTIONS, **options).fit(data)
    checkpoint = read_result(path)
    assert checkpoint.params["algorithm"] == base_class.__name__.lower()
    if stored_name:
        checkpoint.params["algorithm"] = stored_name
        write_result(path, checkpoint)
    resumed = base_class(checkpoint=path, **OPTIONS, **options).fit(data)
    assert resumed.history.loss[0] == checkpoint.history.loss[0]


def test_embed_averages_the_words_of_a_word2vec_subclass(tmp_path):
    class Mine(Word2Vec):
        pass

    frame = pandas.DataFrame({"text": [" ".join(words[:3]) for words in SENTENCES]})
    target = [int(words[0][0]) for words in SENTENCES]

    def predict_with(vectors):
        estimator = BoostedTreesRegressor(embed={"text": vectors}, rounds=3, device="cpu")
        return estimator.fit(frame, target).predict(frame)

    expected = predict_with(Word2Vec(sample=0, **OPTIONS).fit(SENTENCES))
    vectors = Mine(sample=0, **OPTIONS).fit(SENTENCES)
    assert np.array_equal(predict_with(vectors), expected)
    vectors.params["algorithm"] = "mine"
    vectors.save(tmp_path / "words.h5")
    assert np.array_equal(predict_with(tmp_path / "words.h5"), expected)


def test_tree_subclass_with_custom_keywords_can_be_saved_and_continued(tmp_path):
    class Stumps(BoostedTreesRegressor):
        def __init__(self, stump_count=2):
            super().__init__(rounds=stump_count, max_depth=1, device="cpu")
            self.stump_count = stump_count

    table = np.arange(20.0)[:, None], np.arange(20.0)
    stumps = Stumps().set_params(stump_count=2).fit(*table)
    stumps.save(tmp_path / "model.h5")
    assert np.array_equal(load(tmp_path / "model.h5").predict(table[0]), stumps.predict(table[0]))
    continued = BoostedTreesRegressor(init=stumps, rounds=1, device="cpu").fit(*table)
    assert continued.forest_.params["max_depth"] == 1
