"""Benchmark pc-osal and image-osal against baselines, and print Markdown tables."""
