"""jetship's tasks, for `invoke`. The same line adds them to any project's tasks.py."""

from pipeline.cli.tasks import *  # noqa: F403
