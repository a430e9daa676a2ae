"""The point-cloud modality: file formats, data sets, transforms, presets and backbones."""
