"""Vocabulary construction and Huffman coding."""
