# @package _global_
# EB-OSAL's figure 10: final accuracy over its grid of margins.
defaults:
  - override /data: modelnet40
  - override /preset: paper

strategy: eb_osal
out: runs/eb_osal_fig10-${preset.name}

hydra:
  sweeper:
    params:
      seed: 0,1,2
      preset.energy.known_margin: -2,-8,-10,-12,-20
      preset.energy.unknown_margin: -1,-2,-3
