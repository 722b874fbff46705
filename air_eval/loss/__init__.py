"""AiR-E as a function of arrays or tensors, and as a loss."""
