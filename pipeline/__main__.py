"""`python -m pipeline` is the `jetship` program."""

from pipeline.cli.program import main

main()
