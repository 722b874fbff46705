"""Questions, their images and their targets, and batches of them."""
