"""Labeling projects. The subpackages serve any modality; `project` is the point-cloud project."""
