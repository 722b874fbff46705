"""Training a pretrained model's attention."""
