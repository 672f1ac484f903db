"""Runs the jetship program as a user does."""

import os
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
UV_MODULE = ("-m", "uv", "--quiet", "--system-certs")  # The system's certificates, as pip uses.


def jetship(*args, cwd=CHECKOUT, env=None, input=None, timeout=1200):
    """`env` adds to this process's environment. No run may end in a traceback."""
    done = subprocess.run(
        [sys.executable, "-m", "pipeline", *map(str, args)],
        cwd=cwd,
        env={
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, [str(CHECKOUT), os.getenv("PYTHONPATH")])),
            **(env or {}),
        },
        input=input or "",
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert "Traceback (most recent call last)" not in done.stderr, done.stderr
    return done
