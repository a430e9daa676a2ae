"""Loaders for the image data sets that `data` and `unknowns` accept."""
