"""The interfaces that a modality implements for experiments and stored models."""
