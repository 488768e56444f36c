"""Readers that turn files and in-memory data into the local rank's shard."""
