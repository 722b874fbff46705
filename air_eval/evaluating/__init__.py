"""From the names of models to a report."""
