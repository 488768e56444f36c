"""Evaluation of vectors: analogies, word similarity, node classification and link prediction."""
