"""Hydra's config groups, installed as `pc_osal.configs`."""
