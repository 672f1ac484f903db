"""Pure functions from the facts of a bundle and a device to findings."""
