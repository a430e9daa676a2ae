# @package _global_
# EB-OSAL's figure 8: ablation of each of its two stages.
defaults:
  - override /data: modelnet40
  - override /preset: paper

out: runs/eb_osal_fig8-${preset.name}

hydra:
  sweeper:
    params:
      seed: 0,1,2
      strategy: random,eb_osal_no_ekus,eb_osal_no_ess,eb_osal
