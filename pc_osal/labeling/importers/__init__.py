"""Annotation file readers, validation and conflict resolution."""
