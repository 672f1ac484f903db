"""Invoke tasks and terminal output."""

import gc

# Most of a short command is imports, which make many objects and no garbage.
gc.set_threshold(100_000)
