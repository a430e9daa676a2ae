# @package _global_
# OSSL's figure 6: with the feature extractor frozen, and not.
defaults:
  - override /preset: paper

adapt: ossl
starting_models: runs/ossl_starting_models
out: runs/ossl_frozen-${preset.name}

hydra:
  sweeper:
    params:
      benchmark: mnist,svhn,cifar10,cifar+10,cifar+50,tinyimagenet
      ossl.frozen: true,false
      split: 0,1,2,3,4
