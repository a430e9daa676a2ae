"""Backbones, training, the open-set model, its calibration, and the networks."""
