"""Changing the options, embeddings or geometry of stored samples, but not their positions."""

import uuid
from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np

from pc_osal.labeling.projects.settings import Options, ProjectMedium, select_options
from pc_osal.labeling.store.arrays import BlockFiles
from pc_osal.labeling.store.records import Block
from pc_osal.storage.lazy_rows import Rows, concatenate_rows, iterate_objects, select_rows


def create_block(size: int, options: Options, geometry_count: int = 0) -> Block:
    return Block(uuid.uuid4().hex[:16], size, dict(options), geometry_count)


def update_blocks(
    files: BlockFiles,
    settings: ProjectMedium,
    blocks: Sequence[Block],
    row_by_position: Mapping[int, int],
    options: Options,
    embeddings: np.ndarray | None,
    geometries: Rows | None = None,
) -> tuple[list[Block], int]:
    """Apply `options` and `embeddings[row]` to the samples in `row_by_position`.

    Those without a stored geometry receive `geometries[row]`, which does not count as a change.
    Block files are immutable, so a changed block is written again under a new name, split where
    its options differ. Returns the new block list and the number of changed samples.
    """
    result, changed_count, stop = [], 0, 0
    for block in blocks:
        start, stop = stop, stop + block.size
        rows = np.array([row_by_position.get(position, -1) for position in range(start, stop)])
        is_selected = rows >= 0
        new_options = {**block.options, **options}
        has_new_options = is_selected & bool(
            options and settings.get_input_key(new_options) != settings.get_input_key(block.options)
        )
        is_changed, embedding_rows = has_new_options.copy(), None
        if embeddings is not None and is_selected.any():
            embedding_rows = files.open_embeddings(block)[:]
            new_embedding_rows = embeddings[rows[is_selected]]
            is_changed[is_selected] |= (embedding_rows[is_selected] != new_embedding_rows).any(
                axis=1
            )
            embedding_rows[is_selected] = new_embedding_rows
        blobs = files.open_geometries(block)
        has_blob = np.full(block.size, block.geometry_count > 0)
        if 0 < block.geometry_count < block.size and is_selected.any():
            has_blob[:] = [*map(bool, iterate_objects(blobs))]
        has_new_blob = is_selected & ~has_blob & (geometries is not None)
        if not (is_changed | has_new_blob).any():
            result.append(block)
            continue
        changed_count += int(is_changed.sum())
        samples = files.open_samples(block)
        if geometries is not None:
            blob_indices = np.where(has_new_blob, block.size + rows, np.arange(block.size))
            blobs = select_rows(concatenate_rows([blobs, geometries]), blob_indices)
        for is_new, group in groupby(range(block.size), has_new_options.__getitem__):
            indices = list(group)
            geometry_count = int((has_blob | has_new_blob)[indices].sum())
            block_options = select_options(new_options if is_new else block.options, indices)
            result.append(create_block(len(indices), block_options, geometry_count))
            files.write_block(
                result[-1],
                samples[indices],
                None if embedding_rows is None else embedding_rows[indices],
                iterate_objects(select_rows(blobs, indices)),
            )
        files.mark_unrecorded(block)
    return result, changed_count
