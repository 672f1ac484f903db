"""The tuning job. It talks on standard input and output, and ends when its input does."""

import os
from pathlib import Path

from pipeline.compiler.tuning.builders import Builders
from pipeline.compiler.tuning.channel import Channel


def run(inputs: Path, outputs: Path) -> None:
    builders = Builders(len(os.sched_getaffinity(0)))
    channel = Channel(builders)
    # Only now, so that this process and the builders import tvm at the same time.
    from pipeline.compiler.tuning.meta_schedule import search

    try:
        search(channel.start(), builders, channel)
    finally:
        builders.kill()
