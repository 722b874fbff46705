"""Step scores, other metrics, statistics and tables. No I/O."""
