"""Every task. `from pipeline.cli.tasks import *` in a tasks.py adds them to that project's own."""

from pipeline.cli.build import build, image
from pipeline.cli.deploy import deploy
from pipeline.cli.doctor import doctor
from pipeline.cli.init import init
from pipeline.cli.installed import rollback, smoke, status
from pipeline.cli.targets import targets

__all__ = [
    "build",
    "deploy",
    "doctor",
    "image",
    "init",
    "rollback",
    "smoke",
    "status",
    "targets",
]
