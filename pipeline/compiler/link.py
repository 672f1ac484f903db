"""Links compiled objects into model.so for the target's CPU."""

import subprocess
from pathlib import Path

from pipeline.compiler.tools import current_tools
from pipeline.errors import BuildError
from pipeline.hardware import Platform


def link_library(output: Path, objects: list[Path], platform: Platform) -> None:
    """TVM's own symbols stay undefined: the runtime that loads the library provides them."""
    # gcc, since g++ would add libstdc++. Stripping removes the debug paths that LLVM wrote.
    command = [*current_tools().cc, "-shared", "-fPIC", "-O2", "-s", "-static-libgcc"]
    command += [
        "-Wl,--build-id=none,--as-needed,-z,noexecstack",
        "-o",
        str(output),
        *map(str, objects),
        "-lm",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        reason = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[0]
        raise BuildError(
            "link-failed",
            f"Could not link the model for {platform.mtriple}: {reason}",
            "The log has the linker's output.",
            log=done.stderr,
        )
