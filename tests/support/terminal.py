"""Runs jetship on a pseudo-terminal, answering its questions as a person would."""

import os
import pty
import select
import subprocess
import sys

from tests.support.cli import CHECKOUT

# Opening a terminal as a session leader makes it the controlling one.
_TAKE_TERMINAL = "import os, runpy; open(os.ttyname(0)); runpy.run_module('pipeline', run_name='__main__')"


def status_at_a_terminal(folder, host, ssh_config, dialogue):
    """Runs `status` for two models on `host`. Returns its exit status, its screen and its log."""
    (folder / "targets.yaml").write_text(
        "models: {one: {path: one.onnx}, two: {path: two.onnx}}\n"
        f"targets: {{cpu: {{hosts: [{host}], ssh_config: {ssh_config}}}}}\n"
    )
    environment = {name: value for name, value in os.environ.items() if name != "CI"}
    environment |= {"PYTHONPATH": str(CHECKOUT), "JETSHIP_CACHE": str(folder / "cache"), "TERM": "xterm"}
    ours, theirs = pty.openpty()
    command = [sys.executable, "-c", _TAKE_TERMINAL, "status"]
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **streams) as process:
        os.close(theirs)
        try:
            screen = _converse(ours, list(dialogue))
        finally:
            os.close(ours)  # Hangs up on a process that is still waiting.
    return process.returncode, screen, "".join(log.read_text() for log in folder.glob("cache/logs/*"))


def _converse(terminal, dialogue):
    screen, answered_to = "", 0
    while select.select([terminal], [], [], 60)[0]:
        try:
            screen += os.read(terminal, 4096).decode(errors="replace")
        except OSError:  # The other end has closed.
            break
        if dialogue and dialogue[0][0] in screen[answered_to:]:
            answered_to = len(screen)
            os.write(terminal, f"{dialogue.pop(0)[1]}\n".encode())
    assert not dialogue, screen
    return screen
