import pytest

from image_osal.pretrained import PretrainedFeatures
from pc_osal.models.pretrained.checkpoint import Checkpoint


@pytest.fixture
def extracted_batch_sizes(monkeypatch):
    """Stub the pretrained model, and return the list of the batch sizes that it receives."""
    sizes = []

    def subsample_pixels(self, images):
        sizes.append(len(images))
        return images[:, ::8, ::8].flatten(1) / 255

    monkeypatch.setattr(PretrainedFeatures, "__call__", subsample_pixels)
    monkeypatch.setattr(PretrainedFeatures, "name", "stand-in")
    monkeypatch.setattr(Checkpoint, "pin_revision", lambda checkpoint: checkpoint)
    return sizes
