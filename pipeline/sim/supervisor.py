"""Runs a command until standard input closes, then kills it and everything that it started.

Run as a script. The pipe closes however its writer ends, SIGKILL included. Usage: NAME=VALUE... -- COMMAND...
"""

import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36


def _children() -> list[int]:
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[1]
            if int(parent) == os.getpid():
                found.append(int(process.name))
    return found


def _kill_descendants() -> None:
    # The children of each one killed become ours, and go in the next round.
    while children := _children():
        for child in children:
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
        time.sleep(0.005)


def main(arguments: list[str]) -> None:
    split = arguments.index("--")
    environment = dict(setting.split("=", 1) for setting in arguments[:split])
    command = arguments[split + 1 :]
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    ended = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: ended.set())
    no_input = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
    restored = (signal.SIGPIPE, signal.SIGXFSZ)  # Python ignores these, and children would inherit that.
    child = os.posix_spawn(command[0], command, environment, file_actions=no_input, setsigdef=restored)

    def reap() -> None:
        with contextlib.suppress(ChildProcessError):
            while True:
                if os.wait()[0] == child:
                    ended.set()

    def await_parent() -> None:
        os.read(0, 1)
        ended.set()

    for watcher in (reap, await_parent):
        threading.Thread(target=watcher, daemon=True).start()
    ended.wait()
    _kill_descendants()


if __name__ == "__main__":
    main(sys.argv[1:])
