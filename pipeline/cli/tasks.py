"""Every task. `from pipeline.cli.tasks import *` in a tasks.py adds them to that project's own."""

from pipeline.cli.deploy import deploy
from pipeline.cli.installed import rollback, smoke, status
from pipeline.cli.targets import targets

__all__ = [
    "deploy",
    "rollback",
    "smoke",
    "status",
    "targets",
]
