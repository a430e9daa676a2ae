"""The conventional render-and-embed loop: trimesh, a view of each mesh, and transformers."""

from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import numpy as np
import torch
import trimesh
from torch import Tensor
from transformers import AutoImageProcessor, AutoModel

from pc_osal.rendering.geometry import Geometry
from pc_osal.rendering.renderer import render_view


class BaselineViewEmbedder:
    """Embeds in float32. It uses the library's renderer, so that the embeddings are comparable."""

    def __init__(self, directory: Path, device: str) -> None:
        self._model = AutoModel.from_pretrained(directory).to(device).eval()
        self._processor = AutoImageProcessor.from_pretrained(directory)

    @torch.inference_mode()
    def embed_files(self, paths: Sequence[Path], batch_size: int) -> Tensor:
        embeddings = []
        for batch in batched(paths, batch_size):
            meshes = (trimesh.load_mesh(path) for path in batch)
            views = [render_view(Geometry(np.float32(m.vertices), m.faces)) for m in meshes]
            inputs = self._processor(views, return_tensors="pt").to(self._model.device)
            embeddings.append(self._model.get_image_features(**inputs).pooler_output)
        return torch.cat(embeddings).cpu()
