"""Image features: the store that the models read, and the published formats that fill it."""
