# @package _global_
# EB-OSAL's figure 3: accuracy on CIFAR-10 with 20%, 30% and 40% of the classes known.
defaults:
  - override /data: cifar10
  - override /preset: paper

out: runs/eb_osal_fig3-${preset.name}

hydra:
  sweeper:
    params:
      strategy: eb_osal,random,entropy,mqnet,lfosa,bual,eoal
      known_ratio: 0.2,0.3,0.4
      seed: 0,1,2
