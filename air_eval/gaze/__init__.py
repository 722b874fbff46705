"""Readers of raw eye tracking. `readers.read_gaze` picks one."""
