"""Filling a feature store, from published features or from photos."""
