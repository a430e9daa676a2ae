# @package _global_
# OSSL's figure 4: the thresholds mu and gamma on CIFAR-10.
defaults:
  - override /data: cifar10
  - override /preset: paper

adapt: ossl
starting_models: runs/ossl_starting_models
out: runs/ossl_thresholds_cifar10-${preset.name}

hydra:
  sweeper:
    params:
      ossl.known_threshold: 0.3,0.4,0.5,0.6,0.7
      ossl.flat_threshold: 0.01,0.02,0.03,0.04,0.05
      split: 0,1,2,3,4
