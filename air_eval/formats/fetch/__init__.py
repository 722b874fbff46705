"""Downloading the public data. `datasets` has the verbs."""
