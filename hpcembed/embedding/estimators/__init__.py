"""The public estimators: Word2Vec, Line and Node2Vec."""
