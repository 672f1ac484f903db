"""Schedule rules for NVIDIA GPUs."""
