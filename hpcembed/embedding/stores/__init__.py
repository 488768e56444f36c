"""Parameter stores: how ranks hold and synchronize the embedding tables."""
