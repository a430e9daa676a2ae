"""Plots, tables and reports, computed from results files."""
