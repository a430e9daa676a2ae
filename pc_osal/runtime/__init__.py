"""The running process: device selection, progress bars, optional extras and the version."""
