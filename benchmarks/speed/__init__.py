"""Times jetship beside stock TVM and the best-known runtime for the same hardware."""
