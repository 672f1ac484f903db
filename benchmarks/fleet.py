"""python -m benchmarks.fleet: jetship and the Ansible role on one fleet of containers, three faulty."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from pipeline.bundle.read import Bundle
from pipeline.toolchain.engine import connect_engine
from testbed.ansible import run_playbook
from testbed.containers import CODES, HEALTH_CHECK, ROOT, ContainerFleet, Fault, running_fleet
from testbed.models import RESNET18, bundle_of, retrained

BATCH = 10

Faults = Mapping[str, Fault]


def by_jetship(fleet: ContainerFleet, bundle: Bundle, faults: Faults) -> None:
    hosts = list(fleet.containers)
    target = {"hosts": hosts, "ssh_config": "ssh_config", "root": ROOT, "health_check": HEALTH_CHECK}
    target["mcpu"] = "native"
    targets, report = fleet.folder / "targets.yaml", fleet.folder / "report.json"
    targets.write_text(json.dumps({"models": {"net": {"path": RESNET18.path}}, "targets": {"cpu": target}}))
    flags = {"file": targets, "report": report, "bundle": bundle.path, "parallel": BATCH, "max-failures": 3}
    command = [sys.executable, "-m", "pipeline", "deploy", "--all"]
    subprocess.run([*command, *(f"--{k}={v}" for k, v in flags.items())], capture_output=True, check=False)
    results = json.loads(report.read_text())["results"]
    failed = {result["host"]: result["error"]["code"] for result in results if result["error"]}
    if failed != {host: CODES[fault] for host, fault in faults.items()}:
        raise SystemExit(f"jetship reported {failed} for the faults {faults}")


def by_ansible(fleet: ContainerFleet, bundle: Bundle, faults: Faults) -> None:
    variables = {
        "jetship_bundle": bundle.path,
        "jetship_root": ROOT,
        "jetship_health_check": HEALTH_CHECK,
        "jetship_batch": BATCH,
        "jetship_max_fail_percentage": 50,
    }
    done = run_playbook(fleet.ssh_config, list(fleet.containers), variables, f"--forks={BATCH}")
    if done.stdout.count("fatal: [") != len(faults):
        raise SystemExit(done.stdout + done.stderr)


def time_jobs(
    tool: Callable[[ContainerFleet, Bundle, Faults], None],
    fleet: ContainerFleet,
    jobs: Mapping[str, Bundle],
    faults: Faults,
) -> list[float]:
    """Each job's seconds, starting from empty hosts. What is live is checked from outside the tool."""
    for host in fleet.containers:
        fleet.shell(host, f"rm -rf {ROOT}")
    seconds = []
    for job, bundle in jobs.items():
        start = time.perf_counter()
        tool(fleet, bundle, faults)
        seconds.append(time.perf_counter() - start)
        print(f"{tool.__name__}, {job}: {seconds[-1]:.1f} s, load {os.getloadavg()[0]:.1f}", file=sys.stderr)
        expected = {host: None if host in faults else bundle.release for host in fleet.containers}
        if (live := fleet.live("net")) != expected:
            raise SystemExit(f"After {job}, {tool.__name__} left {live}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="jetship-fleet.") as name:
        folder = Path(name)
        old, new = (bundle_of(model, mcpu="native") for model in (RESNET18, retrained(RESNET18, folder)))
        jobs = {"first install": old, "new last layer": new, "no change": new}
        with running_fleet(connect_engine(), folder / "fleet", arguments.hosts, disk_megabytes=256) as fleet:
            after_canary = list(fleet.containers)[1:]
            faults = dict(zip(random.Random(arguments.seed).sample(after_canary, 3), CODES, strict=True))
            for host, fault in faults.items():
                fleet.break_host(host, fault)
            ours, theirs = (time_jobs(tool, fleet, jobs, faults) for tool in (by_jetship, by_ansible))
    print(f"{arguments.hosts} hosts, ResNet-18 ({old.size / 1e6:.0f} MB), faults {faults}")
    print("| job | jetship | Ansible role | ratio |\n| --- | --- | --- | --- |")
    for job, our, their in zip(jobs, ours, theirs, strict=True):
        print(f"| {job} | {our:.1f} s | {their:.1f} s | {our / their:.2f} |")


if __name__ == "__main__":
    main()
