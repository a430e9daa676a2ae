"""The full geometry of a shape: its simplification, its encoding, and rendering without OpenGL."""
