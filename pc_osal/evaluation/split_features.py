"""Conversion of a `Split` to backbone inputs, reusing cached features."""

from pc_osal.data import Split
from pc_osal.models.backbone import Backbone
from pc_osal.storage.lazy_rows import Rows, concatenate_rows, select_rows


def get_split_inputs(backbone: Backbone, split: Split, progress: bool = False) -> Rows:
    """Return the cached inputs of `backbone` for `split`; a subset reuses its parent's features."""
    if backbone.extractor and backbone.extractor.uses_geometry:
        return backbone.load_cached_inputs(split.samples, progress, split.geometries)
    if backbone.extractor_name is None or not split.parent_rows:
        return backbone.load_cached_inputs(split.samples, progress)
    return concatenate_rows(
        [
            select_rows(backbone.load_cached_inputs(parent, progress), indices)
            for parent, indices in split.parent_rows
        ]
    )
