"""The optimisation loop, its devices and its saved state."""
