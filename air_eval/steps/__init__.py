"""Questions, their steps and their regions. It does no I/O, and knows no data set."""
