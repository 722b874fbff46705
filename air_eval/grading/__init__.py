"""From a source's answers to its performance on each question."""
