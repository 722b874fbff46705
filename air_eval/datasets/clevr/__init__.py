"""CLEVR (Johnson et al. 2017)."""
