"""The errors for keywords of other libraries and for misspelt keywords."""

import re

import pytest

import hpcembed
from hpcembed import BoostedTreesClassifier, BoostedTreesRegressor, Line, Node2Vec, Word2Vec


@pytest.mark.parametrize(
    ("estimator_class", "keyword", "advice"),
    [
        (BoostedTreesRegressor, "n_estimators", "; use rounds"),
        (BoostedTreesRegressor, "random_state", "; use seed"),
        (BoostedTreesRegressor, "alpha", "; use l1"),
        (BoostedTreesRegressor, "iterations", "; use rounds"),
        (BoostedTreesClassifier, "num_leaves", "; use max_leaves"),
        (BoostedTreesClassifier, "min_data_in_leaf", "; use min_child_samples"),
        (BoostedTreesClassifier, "cat_features", "; use fit(categorical=...)"),
        (BoostedTreesClassifier, "learningrate", "; did you mean learning_rate?"),
        (BoostedTreesClassifier, "n_estimator", "; did you mean rounds?"),
        (BoostedTreesClassifier, "vector_size", ""),
        (Word2Vec, "vector_size", "; use dim"),
        (Word2Vec, "alpha", "; use learning_rate"),
        (Word2Vec, "sentences", "; use fit(data=...)"),
        (Word2Vec, "sg", "; use model (sg=1 corresponds to skipgram, and sg=0 to cbow)"),
        (Node2Vec, "num_walks", "; use walks"),
        (Line, "iterations", "; use epochs"),
    ],
)
def test_constructor_names_public_class_and_replacement(estimator_class, keyword, advice):
    with pytest.raises(TypeError) as error:
        estimator_class(**{keyword: 1})
    expected = f"{estimator_class.__name__}() got an unexpected keyword argument {keyword!r}"
    assert str(error.value) == expected + advice


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BoostedTreesRegressor().fit([[1]], [1], eval_set=[]), "'eval_set'; use valid"),
        (
            lambda: BoostedTreesRegressor().fit([[1]], [1], early_stopping_rounds=1),
            "BoostedTreesRegressor.fit() got an unexpected keyword argument "
            "'early_stopping_rounds'; use BoostedTreesRegressor(early_stopping=...)",
        ),
        (lambda: Word2Vec().fit([], epochs=1), "use Word2Vec(epochs=...)"),
        (lambda: Word2Vec([["a"]]), "Word2Vec() takes only keywords; pass the data to fit"),
        (
            lambda: hpcembed.sample(9, 1, random_state=1),
            "sample() got an unexpected keyword argument 'random_state'; use seed",
        ),
        (lambda: hpcembed.evaluate("vectors.h5", restrict_vocab=1), "use commonest"),
    ],
)
def test_call_names_the_replacement(call, message):
    with pytest.raises(TypeError, match=re.escape(message)):
        call()


def test_set_params_names_the_replacement():
    with pytest.raises(ValueError, match=r"Regressor\.set_params\(\) .* 'eta'; use learning_rate"):
        BoostedTreesRegressor().set_params(eta=0.1)
