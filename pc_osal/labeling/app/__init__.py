"""The browser app: a loopback server for labeling and review, with a background learner."""
