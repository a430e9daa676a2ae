# @package _global_
# EB-OSAL's figure 9: its margins delta_k and delta_u on CIFAR-100.
defaults:
  - override /data: cifar100
  - override /preset: paper

strategy: eb_osal
out: runs/eb_osal_fig9-${preset.name}

hydra:
  sweeper:
    params:
      preset.energy.known_margin: -10,-20,-23,-25,-40
      preset.energy.unknown_margin: -3,-5,-7
      seed: 0,1,2
