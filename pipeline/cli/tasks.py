"""Every task. `from pipeline.cli.tasks import *` in a tasks.py adds them to that project's own."""

from pipeline.cli.targets import targets

__all__ = [
    "targets",
]
