"""Hydra's config groups for `image-osal`."""
