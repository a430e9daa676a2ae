"""Atomic files, archives, caches, and arrays that are read in blocks."""
