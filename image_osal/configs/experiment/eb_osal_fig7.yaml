# @package _global_
# EB-OSAL's figure 7: its two ablations on CIFAR-100.
defaults:
  - override /data: cifar100
  - override /preset: paper

out: runs/eb_osal_fig7-${preset.name}

hydra:
  sweeper:
    params:
      strategy: eb_osal,eb_osal_no_ekus,eb_osal_no_ess,random
      seed: 0,1,2
