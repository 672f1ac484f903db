"""Measuring on the device: tune, bench and profile."""
