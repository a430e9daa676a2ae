"""File discovery, ingestion, preprocessing and data set layouts, for any modality."""
