# @package _global_
# OSSL's table 3: macro-F1 on CIFAR-10 against other data sets.
defaults:
  - override /preset: paper

adapt: ossl
starting_models: runs/ossl_starting_models
out: runs/ossl_table3-${preset.name}

hydra:
  sweeper:
    params:
      benchmark: cifar10-imagenet_crop,cifar10-imagenet_resize,cifar10-lsun_crop,cifar10-lsun_resize
