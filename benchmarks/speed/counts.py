"""What one inference issues and moves, by Nsight Compute. Counts say more of a Jetson than times do."""

import csv
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

_INSTRUCTIONS = "smsp__inst_executed.sum"
# With the bytes that each counts: reads with cold caches, and sectors written.
_TRAFFIC = {"dram__bytes_read.sum": 1, "lts__t_sectors_srcunit_tex_op_write.sum": 32}


def counts(release: Path) -> tuple[float, float] | None:
    """Warp instructions, and bytes. Each kernel's are left in the release, as counts.csv.

    None where ncu cannot count, as in many containers: the run's times are still worth having.
    """
    manifest, log = json.loads((release / "manifest.json").read_text()), release / "counts.csv"
    command = ["ncu", "--clock-control=none", "--csv", "--print-units=base", f"--log-file={log}"]
    command += [f"--metrics={','.join((_INSTRUCTIONS, *_TRAFFIC))}", "./run", "--out", "out"]
    for spec, file in zip(manifest["inputs"], manifest["samples"][0]["inputs"], strict=True):
        command += ["--input", f"{spec['name']}={file}"]
    log.write_text("")
    try:
        subprocess.run(command, cwd=release, env=os.environ | {"JETSHIP_GRAPH": "0"}, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"{release.name} has no counts: {error}\n{log.read_text()}", file=sys.stderr)
        return None
    totals: Counter[str] = Counter()
    for row in csv.DictReader(line for line in log.read_text().splitlines() if line.startswith('"')):
        totals[row["Metric Name"]] += int(float(row["Metric Value"].replace(",", "")))
    if not totals:
        return None
    return totals[_INSTRUCTIONS], sum(totals[name] * size for name, size in _TRAFFIC.items())
