"""The `air` command: parse, call the library, print."""
