# @package _global_
# EB-OSAL's figure 4: accuracy on CIFAR-100 with 20%, 30% and 40% of the classes known.
defaults:
  - override /data: cifar100
  - override /preset: paper

out: runs/eb_osal_fig4-${preset.name}

hydra:
  sweeper:
    params:
      strategy: eb_osal,random,entropy,mqnet,lfosa,bual,eoal
      known_ratio: 0.2,0.3,0.4
      seed: 0,1,2
