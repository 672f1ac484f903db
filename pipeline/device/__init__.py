"""Transports to a device, and what is asked of it or sent to it."""
