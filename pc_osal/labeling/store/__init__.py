"""A project's persistent state: the SQLite database, sample arrays and label tables."""
