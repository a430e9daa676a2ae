"""The point-cloud data sets that an experiment can name."""
