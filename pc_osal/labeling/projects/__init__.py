"""The operations of a labeling project, for any modality."""
