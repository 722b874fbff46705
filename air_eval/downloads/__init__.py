"""Getting files from a host, whole."""
