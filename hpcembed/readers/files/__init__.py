"""File discovery, decompression, chunking and sharding."""
