"""Word and graph embeddings: vocabularies, example sources, training and trained vectors."""
