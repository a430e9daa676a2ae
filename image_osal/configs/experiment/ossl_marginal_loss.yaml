# @package _global_
# OSSL's figure 3b: with and without the marginal logit loss.
defaults:
  - override /preset: paper

adapt: ossl
starting_models: runs/ossl_starting_models
out: runs/ossl_marginal_loss-${preset.name}

hydra:
  sweeper:
    params:
      benchmark: cifar10,cifar+50,tinyimagenet
      ossl.marginal_loss: true,false
      split: 0,1,2,3,4
