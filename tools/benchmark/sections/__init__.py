"""One module per section. `run_benchmark(options)` prints tables, and may write to `Path()`."""
