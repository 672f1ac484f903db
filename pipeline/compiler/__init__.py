"""Runs inside the toolchain, in its own process. The only code that imports tvm."""
