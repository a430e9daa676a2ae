# pc-osal run. The schema and presets are defined in Python, so the API does not need Hydra.
defaults:
  - run_schema
  - common/hydra@_global_
  - _self_
  - data: demo
  - preset: cpu
  - optional run_scale: ${data}
  - experiment: null

out: runs/${data.name}-${preset.name}-${strategy}-${known_ratio}-seed${seed}
