"""Grids, weighted boxes and fixations, and their mass in a box. No I/O."""
