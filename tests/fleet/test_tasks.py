"""deploy, smoke, status and rollback, as a user runs them."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest

from tests.support.bundles import TOOLCHAIN
from tests.support.cli import CHECKOUT, jetship
from tests.support.models import save, tiny_mlp
from tests.support.sshd import running_sshd


def test_the_life_of_a_model_over_ssh(project, bundles):
    with running_sshd(project.folder / "sshd") as server:
        project.describe(hosts=[server.alias], ssh_config=server.ssh_config)
        assert project.run("status").results[0]["release"] is None
        save(tiny_mlp(0), project.folder / "net.onnx")
        first = project.run("deploy", "--toolchain", TOOLCHAIN, "--require-hardware")
        [result] = first.results
        assert (first.status, first.report["ok"], first.report["simulated"]) == (0, True, False)
        assert (result["host"], result["toolchain"]) == (server.alias, TOOLCHAIN)
        assert result["bytes_sent"] > 0
        assert result["smoke"]["latency_ms"]["p50"] > 0
        assert server.log.read_text().count("Accepted publickey") == 2  # The early connection was reused.

        assert project.deploy(bundles[1]).results[0]["previous"] == result["release"]
        again = project.deploy(bundles[1], env={"PYTHONPROFILEIMPORTTIME": "1"})
        assert (again.results[0]["bytes_sent"], again.results[0]["changed"]) == (0, False)
        imported = {line.rpartition("|")[2].strip() for line in again.stderr.splitlines()}
        assert "paramiko" in imported
        assert not imported & {"tvm", "onnx", "numpy", "docker", "pipeline.toolchain"}

        assert project.run("rollback").results[0]["release"] == result["release"]
        assert project.run("smoke").status == 0
        assert "rollback" in project.run("status", "--history").stdout
        (project.root / "net/current/weights/0.bin").write_bytes(b"worn out")
        damaged = project.run("status")
        assert (damaged.status, damaged.codes) == (4, ["release-damaged"])


def test_a_failure_is_in_every_kind_of_report(project, bundles):
    project.describe(health_check="false")
    junit, page = project.folder / "new/junit.xml", project.folder / "summary.md"
    done = project.deploy(bundles[0], "--junit", junit, env={"GITHUB_STEP_SUMMARY": str(page)})
    assert (done.status, done.report["ok"], done.codes) == (6, False, ["health-check-failed"])
    assert done.results[0]["bytes_sent"] > 0
    assert "net for test on local://" in done.stderr
    assert ElementTree.parse(junit).find(".//failure").get("type") == "health-check-failed"
    assert "health-check-failed" in page.read_text()


@pytest.mark.parametrize(
    ("keys", "flags", "status", "codes"),
    [
        ({"hosts": None}, [], 2, ["no-hosts"]),
        ({"hosts": ["local://", "sim://b"]}, ["--require-hardware"], 4, ["skipped", "simulated-host"]),
        ({"mtriple": "aarch64-linux-gnu"}, [], 4, ["wrong-elf-machine"]),
        ({}, ["--parallel", "0"], 1, ["usage"]),
        ({}, ["--model", "other"], 2, ["unknown-model"]),
    ],
)
def test_refusals_come_before_any_host_is_touched(project, bundles, keys, flags, status, codes):
    project.describe(**keys)
    done = project.deploy(bundles[0], *flags)
    assert (done.status, done.codes) == (status, codes)
    assert not project.root.exists()


def test_the_host_limit(project, bundles):
    project.describe(hosts=[f"sim://{number}" for number in range(1001)])
    done = project.deploy(bundles[0], "--dry")
    assert (done.status, "1,000" in done.stderr) == (2, True)


def test_a_bundle_of_another_model_or_target_is_refused(project, bundles):
    file = project.folder / "targets.yaml"
    file.write_text(file.read_text().replace('"net"', '"other"'))
    assert project.deploy(bundles[0]).codes == ["wrong-model"]
    project.describe(mcpu="x86-64-v3")
    file.write_text(file.read_text().replace('"test"', '"newer"'))
    done = jetship("deploy", "--all", "--bundle", bundles[0].path, cwd=project.folder)
    assert (done.returncode, "--target test" in done.stderr) == (4, True)


def test_an_unreachable_host_is_found_before_the_build(project):
    save(tiny_mlp(0), project.folder / "net.onnx")
    (project.folder / "ssh_config").write_text("IdentityAgent none\n")
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        project.describe(hosts=[f"me@127.0.0.1:{held.getsockname()[1]}", "local://"], ssh_config="ssh_config")
        done = project.run("deploy")
    assert (done.status, done.codes) == (5, ["host-unreachable", "skipped"])
    assert "Toolchain" not in done.stdout


def test_a_missing_model_is_reported(project):
    done = project.run("deploy", "--toolchain", TOOLCHAIN)
    assert (done.status, done.results[0]["host"], "net.onnx" in done.stderr) == (2, "local://", True)


@pytest.mark.parametrize("task", ["deploy", "rollback"])
def test_dry_changes_nothing_anywhere(project, task):
    project.describe(hosts=["local://", "sim://a", "sim://b"])
    done = project.run(task, "--dry", env={"JETSHIP_CACHE": str(project.folder / "cache")})
    assert (done.status, "sim://b" in done.stdout) == (0, True)
    assert [path.name for path in project.folder.iterdir()] == ["targets.yaml"]


def test_an_unwritable_report_stops_the_deploy_before_it_starts(project, bundles):
    done = project.deploy(bundles[0], "--junit", project.folder / "targets.yaml/junit.xml")
    assert (done.status, "bad-report-path" in done.stderr, project.root.exists()) == (1, True, False)


def test_a_cancelled_job_still_reports(project, bundles):
    begun = project.folder / "begun"
    with running_sshd(project.folder / "sshd") as server:
        hosts = [server.alias, f"{server.user}@{server.alias}", "local://"]
        project.describe(hosts=hosts, ssh_config=server.ssh_config, health_check=f"touch {begun}; sleep 50")
        flags = ["--all", "--bundle", bundles[0].path, "--report", "r.json", "--canary", "2"]
        command = [sys.executable, "-m", "pipeline", "deploy", *flags]
        with subprocess.Popen(
            command, cwd=project.folder, env=os.environ | {"PYTHONPATH": str(CHECKOUT)}
        ) as job:
            while not begun.exists() and job.poll() is None:
                time.sleep(0.05)
            job.send_signal(signal.SIGTERM)
    assert job.returncode == 143
    results = json.loads((project.folder / "r.json").read_text())["results"]
    assert [result["error"]["code"] for result in results[:3]] == ["interrupted", "interrupted", "skipped"]


def test_a_usage_error_is_reported_too(project):
    outcome = project.run("deploy", "--toolchain", "dockr")
    assert (outcome.status, outcome.codes) == (1, ["usage"])


def test_a_mistyped_home_folder_is_bad_input(project):
    assert project.run("deploy", "--bundle", "~nobody-of-that-name/net.tar").status == 2


def test_a_rehearsal_can_leave_out_the_hooks(project, bundles):
    project.describe(after_activate="false", health_check="false")
    assert project.deploy(bundles[0]).codes == ["after-activate-failed"]
    assert project.deploy(bundles[0], "--no-hooks").codes == ["ok"]
