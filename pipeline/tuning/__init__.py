"""Tuning records, and the loop between the compiler and the target's devices."""
