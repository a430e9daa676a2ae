# @package _global_
# OSSL's figure 3a: the number of labelled samples in each step.
defaults:
  - override /preset: paper

adapt: ossl
starting_models: runs/ossl_starting_models
out: runs/ossl_injection-${preset.name}

hydra:
  sweeper:
    params:
      benchmark: cifar10,tinyimagenet
      ossl.injected: 0,8,16,32,64
      split: 0,1,2,3,4
