"""Measure the speed and model quality of hpcembed and of baseline libraries in the same run."""
