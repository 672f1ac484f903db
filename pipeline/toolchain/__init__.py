"""Pinned compilers, as a Docker image or a local prefix, and the jobs that run in them."""
