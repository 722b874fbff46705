"""The supplement's experiments on attention supervision."""
