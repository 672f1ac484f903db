"""targets.yaml, read into frozen targets, models and hosts."""
