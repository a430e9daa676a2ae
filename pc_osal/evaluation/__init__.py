"""The open-set protocol, the metrics, and the files in a run's output directory."""
