"""The learner, its strategies and the simulated experiment."""
