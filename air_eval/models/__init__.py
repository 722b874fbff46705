"""Everything that imports torch: the bundled models, their training, and pretrained models."""
