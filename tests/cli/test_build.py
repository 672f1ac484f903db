"""The build and image tasks."""

import json
from xml.etree import ElementTree

import pytest

from pipeline.bundle.read import open_bundle
from tests.support import models
from tests.support.cli import jetship

PROJECT = """\
models:
  gone: gone.onnx
  net: net.onnx
targets:
  nano: {board: jetson-nano}
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "targets.yaml").write_text(PROJECT)
    models.save(models.tiny_cnn(), tmp_path / "net.onnx")
    return tmp_path


def test_build_goes_on_after_a_failure_and_reports_both(project):
    flags = (
        "--toolchain",
        "native",
        "--out",
        "a/dist",
        "--kernels",
        "--report",
        "r.json",
        "--junit",
        "r.xml",
    )
    done = jetship("build", "--all", *flags, cwd=project)
    assert done.returncode == 2
    assert "gone for nano" in done.stderr
    assert [file.name for file in (project / "a/dist").iterdir()] == ["net-nano.tar"]
    bundle = open_bundle(project / "a/dist/net-nano.tar")
    gone, net = json.loads((project / "r.json").read_text())["results"]
    assert (gone["ok"], net["ok"], net["release"], net["toolchain"]) == (
        False,
        True,
        bundle.release,
        "native",
    )
    assert len(ElementTree.parse(project / "r.xml").findall(".//testcase")) == 2
    rows = {line.split()[0]: line.split() for line in done.stdout.splitlines()}
    for kernel in bundle.manifest.compiled.kernels:
        assert rows[kernel.name][3] == str(kernel.resources.registers)


def test_the_report_is_written_when_the_targets_file_is_broken(project):
    (project / "targets.yaml").write_text(PROJECT.replace("board", "bord"))
    assert jetship("build", "--all", "--report", "r.json", cwd=project).returncode == 2
    report = json.loads((project / "r.json").read_text())
    assert (report["ok"], report["results"][0]["error"]["code"]) == (False, "unknown-key")


@pytest.mark.parametrize(
    "line",
    ["build --all --toolchain native --out dist --report r.json", "init --file new.yaml --host sim://a"],
)
def test_dry_changes_nothing(project, line):
    before = sorted(project.rglob("*"))
    done = jetship(*line.split(), "--dry", cwd=project, env={"JETSHIP_CACHE": str(project / "cache")})
    assert (done.returncode, done.stdout[:5]) == (0, "Would")
    assert sorted(project.rglob("*")) == before


def test_image_without_an_engine_names_the_cure(project):
    done = jetship("image", "--all", cwd=project, env={"DOCKER_HOST": f"unix://{project}/no.sock"})
    assert done.returncode == 3
    assert "--toolchain native" in done.stderr


def test_image_is_skipped_when_current(project, docker_engine):
    assert jetship("image", "--target", "nano", cwd=project).returncode == 0
    again = jetship("image", "--target", "nano", cwd=project).stdout
    assert "is current" in again
    assert docker_engine.images.get(again.split()[-1])
