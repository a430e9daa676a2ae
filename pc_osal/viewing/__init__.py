"""Open3D windows and display-free previews."""
