"""Open-set recognition with test-time adaptation, for any modality."""
