# pc-osal recognize. The schema and presets are defined in Python, so the API does not need Hydra.
defaults:
  - recognize_schema
  - common/hydra@_global_
  - _self_
  - data: demo
  - preset: cpu
  - optional recognize_scale: ${data}

out: runs/recognize-${data.name}-${preset.name}-${adapt}-${known_ratio}-seed${seed}
