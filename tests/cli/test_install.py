"""jetship installed as a stranger installs it: in a clean environment, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support import models
from tests.support.cli import CHECKOUT, UV_MODULE
from tests.support.parts import require_program

UV = (sys.executable, *UV_MODULE)


def run(*command, cwd, status=0):
    environment = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")
    }
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed to a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("pipeline", "docker"):
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for file in filter(os.path.isfile, CHECKOUT.iterdir()):
        if file.name != ".git":
            shutil.copy(file, folder)
    git = (require_program("git"), "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false")
    for command in (("init",), ("add", "."), ("commit", "-m", "Snapshot")):
        run(*git, *command, cwd=folder)
    return folder


def install(requirement, folder):
    run(*UV, "venv", "--python", sys.executable, "venv", cwd=folder)
    run(*UV, "pip", "install", "--python", "venv/bin/python", requirement, cwd=folder)
    models.save(models.tiny_cnn(), folder / "net.onnx")
    return folder / "venv/bin"


def test_from_a_wheel_to_a_simulated_nano(repository, tmp_path):
    run(*UV, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, cwd=repository)
    (wheel,) = tmp_path.glob("*.whl")
    shipped = run("git", "ls-files", "pipeline", "docker", cwd=repository).split()
    packed = set(zipfile.ZipFile(wheel).namelist())
    assert {name.replace("docker/", "pipeline/toolchain/docker_files/", 1) for name in shipped} <= packed
    assert "pipeline/py.typed" in packed

    jetship = install(wheel, tmp_path) / "jetship"
    assert run(jetship, "--version", cwd=tmp_path).split() == ["jetship", wheel.name.split("-")[1]]
    run(jetship, "init", "--onnx", "net.onnx", cwd=tmp_path)
    run(
        jetship,
        "deploy",
        "--target",
        "jetson-nano",
        "--host",
        "sim://wheel",
        "--report",
        "r.json",
        cwd=tmp_path,
    )
    (result,) = json.loads((tmp_path / "r.json").read_text())["results"]
    assert (result["ok"], result["simulated"]) == (True, True)


def test_from_a_git_url_to_this_machine_through_the_users_own_tasks(repository, tmp_path):
    programs = install(f"git+{repository.as_uri()}", tmp_path)
    run(programs / "jetship", "init", "--host", "local://", "--onnx", "net.onnx", cwd=tmp_path)
    with (tmp_path / "targets.yaml").open("a") as file:
        file.write(f"    root: {tmp_path}/device\n")
    run(programs / "jetship", "deploy", "--all", "--toolchain", "native", cwd=tmp_path)
    assert (tmp_path / "device/net/current/run").is_file()

    (tmp_path / "tasks.py").write_text("from pipeline.cli.tasks import *\n")
    release = (tmp_path / "device/net/current").resolve().name
    assert release in run(programs / "invoke", "status", "--all", cwd=tmp_path)


def test_pytest_works_in_a_project_with_a_pipeline_of_its_own(repository, tmp_path):
    programs = install(repository, tmp_path)
    run(*UV, "pip", "install", "--python", programs / "python", "pytest", cwd=tmp_path)
    run(programs / "jetship", "init", "--onnx", "net.onnx", cwd=tmp_path)
    (tmp_path / "pipeline.py").write_text("STAGES = 3\n")
    (tmp_path / "test_own.py").write_text("import pipeline\ndef test_own(): assert pipeline.STAGES == 3\n")
    (tmp_path / "device").mkdir()
    (tmp_path / "device/test_live.py").write_text("def test_live(jetship_model): pass\n")
    as_module, on_nano = (programs / "python", "-m", "pytest"), "--jetship-target=jetson-nano"
    for command in (as_module, [programs / "pytest"]):
        assert "1 passed, 1 skipped" in run(*command, cwd=tmp_path)

    refused = run(*as_module, on_nano, "device", cwd=tmp_path, status=2)
    assert "[pipeline-shadowed]" in refused and str(tmp_path / "pipeline.py") in refused
    cured = run(programs / "pytest", on_nano, "device", "--collect-only", cwd=tmp_path)
    assert "test_live[jetson-nano-net-sim://nano]" in cured
