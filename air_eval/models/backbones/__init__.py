"""Networks from a batch to an answer, one family a file."""
