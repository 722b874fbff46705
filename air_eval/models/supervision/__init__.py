"""Ways of telling a network where to look."""
