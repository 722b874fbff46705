"""What all models need to run: devices, precision and the hub."""
