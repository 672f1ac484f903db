"""The search for faster schedules. It runs in the toolchain, and has its candidates measured outside."""
