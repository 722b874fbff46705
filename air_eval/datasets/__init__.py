"""The producers of steps: a module or folder for each data set, and the steps file."""
