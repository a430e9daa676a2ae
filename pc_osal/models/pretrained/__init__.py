"""Frozen image models and image-text models from Hugging Face or a local directory."""
