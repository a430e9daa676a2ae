"""The export formats and the export directory."""
