"""Times the first load of a release that holds PTX, and a later one by another user with no driver cache.

    sudo python3 benchmarks/load_time.py RELEASE

RELEASE is an unpacked bundle on a GPU host, and is left as it is. Needs only Python 3.6.
"""

import argparse
import grp
import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

_GOAL = 0.1
_KEPT = "compiled-ptx*.bin"  # One for each size.


def become_nobody() -> None:
    """Keeps the groups that may open a Jetson's GPU."""
    nobody = pwd.getpwnam("nobody")
    os.setgroups([group.gr_gid for group in grp.getgrall() if group.gr_name in ("video", "render")])
    os.setgid(nobody.pw_gid)
    os.setuid(nobody.pw_uid)


def run(release: Path, *arguments: str, as_nobody: bool = False) -> Any:
    """The runner's report, with no home folder and the driver's cache off."""
    environment = {name: value for name, value in os.environ.items() if name != "HOME"}
    done = subprocess.run(  # noqa: UP022 - Python 3.6 has no capture_output.
        [str(release / "run"), *arguments],
        env={**environment, "CUDA_CACHE_DISABLE": "1"},
        cwd="/",
        preexec_fn=become_nobody if as_nobody else None,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        check=False,
    )
    if done.returncode:
        sys.exit(f"`run {arguments[0]}` failed: {done.stderr.decode(errors='replace')}")
    return json.loads(done.stdout.splitlines()[-1].decode())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path)
    original, is_root = parser.parse_args().release, os.geteuid() == 0
    if not (original / "run").is_file():
        parser.error(f"{original} is not an unpacked release: it has no `run`")
    with tempfile.TemporaryDirectory() as scratch:
        release = Path(scratch, "release")
        shutil.copytree(str(original), str(release), ignore=shutil.ignore_patterns(_KEPT))
        subprocess.run(["chmod", "-R", "u+w,go=rX", scratch], check=True)
        first = run(release, "bench", "--runs", "50")
        began = time.monotonic()
        origin = run(release, "smoke").get("ptx")
        smoke_seconds = time.monotonic() - began
        if origin != "kept":
            sys.exit("Smoke kept nothing: the release holds no PTX, is too old, or the driver cannot link.")
        second = run(release, "bench", "--runs", "50", as_nobody=is_root)
        kept_bytes = sum(file.stat().st_size for file in release.glob(_KEPT))
    if first["load_ms"] is None:
        sys.exit("The board is simulated, so there are no times.")
    who = "as nobody" if is_root else "as the same user, since only root can be another"
    for label, report in (("first load, from PTX", first), (f"second load, {who}", second)):
        inference = report["latency_without_copies_ms"]["p50"]
        print(f"{label}: {report['load_ms']:.0f} ms; an inference takes {inference:.3f} ms")
    print(f"smoke, in between: {smoke_seconds:.1f} s, and it kept {kept_bytes:,} bytes")
    ratio = second["load_ms"] / first["load_ms"]
    print(f"second over first: {ratio:.4f}, against a goal of {_GOAL}")
    return int(ratio >= _GOAL)


if __name__ == "__main__":
    sys.exit(main())
