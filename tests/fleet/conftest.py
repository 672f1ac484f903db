import json
from dataclasses import dataclass

import pytest

from pipeline.config.platforms import resolve_platform
from tests.support.bundles import build_bundle
from tests.support.cli import jetship
from tests.support.models import tiny_mlp


@pytest.fixture(scope="session")
def bundles(tmp_path_factory):
    """Three trainings of the model "net", for the target "test"."""
    folder = tmp_path_factory.mktemp("bundles")
    return [build_bundle(tiny_mlp(seed), resolve_platform(), folder) for seed in range(3)]


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    report: dict

    @property
    def results(self):
        return self.report["results"]

    @property
    def codes(self):
        return [result["error"]["code"] if result["error"] else "ok" for result in self.results]


class Project:
    """A user's folder, with the model "net" and the target "test"."""

    def __init__(self, folder):
        self.folder = folder
        self.root = folder / "device"
        self.describe()

    def describe(self, **keys):
        target = {"mtriple": "x86_64-linux-gnu", "hosts": ["local://"], "root": self.root} | keys
        target = {key: value for key, value in target.items() if value is not None}
        content = {"models": {"net": {"path": "net.onnx"}}, "targets": {"test": target}}
        (self.folder / "targets.yaml").write_text(json.dumps(content, default=str))

    def run(self, task, *flags, env=None):
        report = self.folder / "report.json"
        report.unlink(missing_ok=True)
        environment = {"GITHUB_STEP_SUMMARY": "", **(env or {})}
        done = jetship(task, "--target", "test", "--report", report, *flags, cwd=self.folder, env=environment)
        return Outcome(
            done.returncode, done.stdout, done.stderr, report.exists() and json.loads(report.read_text())
        )

    def deploy(self, bundle, *flags, env=None):
        return self.run("deploy", "--bundle", bundle.path, *flags, env=env)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
