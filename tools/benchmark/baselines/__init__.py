"""Conventional implementations: the benchmark's baselines and the tests' references."""
