# @package _global_
# OSSL's figure 4: the thresholds mu and gamma on TinyImageNet.
defaults:
  - override /data: tinyimagenet
  - override /preset: paper

adapt: ossl
starting_models: runs/ossl_starting_models
out: runs/ossl_thresholds_tinyimagenet-${preset.name}

hydra:
  sweeper:
    params:
      ossl.known_threshold: 0.1,0.2,0.3,0.4,0.5
      ossl.flat_threshold: 0.01,0.02,0.03,0.04,0.05
      split: 0,1,2,3,4
