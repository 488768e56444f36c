"""Text corpora and their tokenization."""
