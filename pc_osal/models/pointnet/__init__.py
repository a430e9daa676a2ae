"""PointNet, and its tiled and fused per-point layers."""
