"""The code that runs on the device, and how to build it."""
