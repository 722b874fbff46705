"""Readers of attention. Each takes a path and gives its sources, or None if the path is not its kind."""
