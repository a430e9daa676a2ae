# @package _global_
# OSSL's table 2: macro-F1 on MNIST against other data sets.
defaults:
  - override /preset: paper

adapt: ossl
starting_models: runs/ossl_starting_models
out: runs/ossl_table2-${preset.name}

hydra:
  sweeper:
    params:
      benchmark: mnist-omniglot,mnist-mnist_noise,mnist-noise
