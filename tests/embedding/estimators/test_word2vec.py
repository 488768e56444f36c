"""The Word2Vec estimator on a single rank."""

from collections import Counter
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.datasets import compute_topic_purity, make_topic_sentences, write_sentences

import hpcembed
from hpcembed import DivergedError, InputError, Word2Vec

SENTENCES = make_topic_sentences()
make_small_word2vec = partial(Word2Vec, dim=32, sample=0, device="cpu")
parametrize_models = pytest.mark.parametrize(
    "model_options",
    [{"model": name, "hs": hs} for name in ("cbow", "skipgram") for hs in (False, True)],
    ids=["cbow", "cbow-hs", "skipgram", "skipgram-hs"],
)


@parametrize_models
def test_training_separates_topics_and_reduces_loss(device, model_options):
    vectors = Word2Vec(**model_options, dim=100, sample=0, device=device).fit(SENTENCES)
    assert compute_topic_purity(vectors) > 0.95
    assert vectors.vectors.shape == (200, 100)
    assert len(vectors.history.loss) == 5
    assert vectors.history.loss[-1] < vectors.history.loss[0] < np.log(2)


@parametrize_models
def test_training_is_stable_with_small_vocabulary_and_long_corpus(device, model_options):
    sentences = make_topic_sentences(20_000, topic_count=5, words_per_topic=10)
    vectors = Word2Vec(**model_options, sample=0, epochs=1, device=device).fit(sentences)
    assert compute_topic_purity(vectors) == 1


@parametrize_models
def test_training_is_stable_with_hub_word(device, model_options):
    """All workers update the hub's rows concurrently."""
    sentences = make_topic_sentences(15_000, topic_count=400, words_per_topic=10, sentence_length=8)
    with_hub = [[*words[:3], "hub", *words[3:6], "hub", *words[6:]] for words in sentences]
    vectors = Word2Vec(**model_options, sample=0, epochs=10, device=device).fit(with_hub)
    assert compute_topic_purity(vectors) > 0.9


def test_windows_do_not_cross_line_ends(device):
    sentences = [["isolated"], ["a", "b", "a"], ["isolated"], ["b"]] * 5
    one_epoch, nine_epochs = (
        Word2Vec(epochs=epochs, sample=0, device=device).fit(sentences) for epochs in (1, 9)
    )
    assert np.array_equal(one_epoch["isolated"], nine_epochs["isolated"])
    assert not np.array_equal(one_epoch["a"], nine_epochs["a"])


def test_generator_input_is_used_in_every_epoch(device):
    vectors = Word2Vec(sample=0, epochs=4, device=device).fit(words for words in SENTENCES)
    assert (vectors.history.loss > 0).all()
    assert compute_topic_purity(vectors) > 0.95


def test_vocabulary_is_sorted_by_count_then_word(tmp_path):
    long_word = "ж" * 100
    sentences = [*SENTENCES[:150], [long_word] * 9]
    counts = Counter(word for words in sentences for word in words)
    expected = sorted((-count, word) for word, count in counts.items() if count >= 9)
    for data in (sentences, write_sentences(tmp_path / "text", sentences)):
        vectors = Word2Vec(min_count=9, sample=0, epochs=1, device="cpu").fit(data)
        assert list(zip(-vectors.counts, vectors.keys, strict=True)) == expected
        assert long_word in vectors


@pytest.mark.parametrize("max_words", [30, 1001, 10**9])
def test_max_words_selects_corpus_prefix(tmp_path, max_words):
    expected_counts = Counter([word for words in SENTENCES for word in words][:max_words])
    estimator = Word2Vec(max_words=max_words, min_count=1, sample=0, epochs=1, device="cpu")
    for data in (iter(SENTENCES), write_sentences(tmp_path / "text", SENTENCES)):
        vectors = estimator.fit(data)
        assert dict(zip(vectors.keys, vectors.counts, strict=True)) == expected_counts


@parametrize_models
def test_excessive_learning_rate_raises_diverged_error(device, model_options):
    with pytest.raises(DivergedError, match="diverged"):
        Word2Vec(**model_options, learning_rate=10, sample=0, device=device).fit(SENTENCES)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (SENTENCES, {"min_count": 10**6}, "min_count=1000000 leaves no words"),
        (SENTENCES, {"negative": 0}, "negative must be at least 1"),
        (SENTENCES, {"negative": 5, "hs": True}, "hs and negative cannot be used together"),
        (SENTENCES, {"hs": "yes"}, "hs must be True or False"),
        ([["one"] * 9], {"hs": True}, "at least 2 words"),
        (SENTENCES, {"dim": 1025}, "dim must be at most 1024"),
        (SENTENCES, {"dim": 2.5}, "dim must be an integer"),
        (SENTENCES, {"model": "glove"}, "one of cbow, skipgram"),
        ([], {}, "no words"),
        ([["one"]] * 9, {}, "no two words are adjacent after applying min_count=5"),
        (iter(["a line of text"]), {}, "list of words"),
        ([[1, 2]], {}, "list of strings"),
        ("absent.txt", {}, "absent.txt: no such file"),
    ],
)
def test_invalid_input_raises_input_error(data, options, message):
    with pytest.raises(InputError, match=message):
        Word2Vec(device="cpu", **options).fit(data)


def test_saved_vectors_are_readable_by_h5py_and_load(tmp_path):
    vectors = Word2Vec(dim=10, sample=0, device="cpu").fit([*SENTENCES, ["née"] * 5])
    vectors.save(tmp_path / "words.h5")
    with h5py.File(tmp_path / "words.h5") as file:
        assert (file.attrs["format_version"], file.attrs["kind"]) == (1, "embedding")
        assert file["keys"].asstr()[:].tolist() == vectors.keys.tolist()
        assert file["vectors"].dtype == np.float32
        assert file["params"].attrs["learning_rate"] == 0.05
        assert file["history/seconds/train"][()] > 0
    loaded = hpcembed.load(tmp_path / "words.h5")
    for name in ("vectors", "partners", "counts"):
        assert np.array_equal(getattr(loaded, name), getattr(vectors, name))
    assert [word[0] for word, _ in loaded.most_similar("3_3", 4)] == ["3"] * 4
    with pytest.raises(KeyError, match=r"close.*: née"):
        loaded["nee"]


def test_skipgram_word_vectors_have_smaller_mean_than_context_vectors(device):
    result = Word2Vec(model="skipgram", sample=0, dim=32, device=device).fit(SENTENCES)
    word_mean_norm = np.linalg.norm(result.vectors.mean(axis=0))
    context_mean_norm = np.linalg.norm(result.partners.mean(axis=0))
    assert word_mean_norm < context_mean_norm / 2


def test_vocabulary_from_result_preserves_row_indices(tmp_path):
    original = make_small_word2vec(epochs=1).fit(SENTENCES)
    original.save(tmp_path / "original.h5")
    estimator = make_small_word2vec(vocabulary=tmp_path / "original.h5")
    vectors = estimator.fit([["other", *SENTENCES[0]]] * 9)
    assert vectors.keys.tolist() == original.keys.tolist()
    assert vectors.counts.tolist() == original.counts.tolist()


@pytest.mark.parametrize(
    "text",
    [
        '" 9\n# 30\n1999 7\nrare 1\n',
        '      8 \n     30 #\n      9 "\n      1 rare\n      7 1999\n',
        '\ufeffword,count\r\n"""",9\r\n#,30\r\n1999,7\r\nrare,1',
    ],
)
def test_vocabulary_is_read_from_word_count_list(tmp_path, text):
    (tmp_path / "counts").write_text(text)
    vectors = make_small_word2vec(vocabulary=tmp_path / "counts").fit([["1999", "#", "rare"]] * 9)
    expected = [("#", 30), ('"', 9), ("1999", 7)]
    assert list(zip(vectors.keys, vectors.counts, strict=True)) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vocabulary": "counts", "min_count": 1}, "none of the vocabulary's words"),
        ({"vocabulary": "counts"}, "lists no word with a count of at least min_count=5"),
        ({"vocabulary": "words"}, "line 1: expected a word and its count"),
    ],
)
def test_invalid_vocabulary_raises_input_error(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    Path("counts").write_text("other 2\n")
    Path("words").write_text("one\ntwo\n")
    with pytest.raises(InputError, match=message):
        make_small_word2vec(**options).fit(SENTENCES)
