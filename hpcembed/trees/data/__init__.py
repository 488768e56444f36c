"""Training data on the device: datasets, feature maps, bins and sorted columns."""
