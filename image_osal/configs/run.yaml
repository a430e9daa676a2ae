# image-osal run. The schema, presets and recipes come from Python, which so has them without Hydra.
defaults:
  - run_schema
  - common/hydra@_global_
  - _self_
  - data: demo
  - preset: cpu
  - common/recipe: run-${preset}-${data}
  - experiment: null

out: runs/images-${data.name}-${preset.name}-${strategy}-${known_ratio}-seed${seed}
