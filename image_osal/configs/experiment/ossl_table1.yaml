# @package _global_
# OSSL's table 1: AUROC on the six standard benchmarks.
defaults:
  - override /preset: paper

adapt: ossl
starting_models: runs/ossl_starting_models
out: runs/ossl_table1-${preset.name}

hydra:
  sweeper:
    params:
      benchmark: mnist,svhn,cifar10,cifar+10,cifar+50,tinyimagenet
      split: 0,1,2,3,4
