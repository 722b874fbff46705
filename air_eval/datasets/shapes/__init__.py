"""SHAPES (Andreas et al. 2016)."""
