# @package _global_
# EB-OSAL's figure 6: comparison with the paper's two point-cloud baselines.
defaults:
  - override /data: modelnet40
  - override /preset: paper

out: runs/eb_osal_fig6-${preset.name}

hydra:
  sweeper:
    params:
      seed: 0,1,2
      known_ratio: 0.2,0.3,0.4
      strategy: random,entropy,eb_osal
