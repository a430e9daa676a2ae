# image-osal recognize. The schema, presets, recipes and benchmarks come from Python.
defaults:
  - recognize_schema
  - common/hydra@_global_
  - _self_
  - data: demo
  - preset: cpu
  - common/recipe: recognize-${preset}-${data}
  - benchmark: null
  - experiment: null

out: runs/images-recognize-${data.name}-${preset.name}-${adapt}-${known_ratio}-seed${seed}
