"""Structured attention: a grid CRF over image regions (Zhu et al., ICCV 2017)."""
