"""The verbs, which join the parts below them."""
