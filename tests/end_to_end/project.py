"""A user's project in a temporary folder, driven through the real command line."""

import json
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.support.bundles import TOOLCHAIN
from tests.support.cli import jetship
from tests.support.models import save

NANO = {"board": "jetson-nano", "jetpack": "4.6", "hosts": ["sim://test"]}


@dataclass(frozen=True)
class Outcome:
    status: int
    printed: str
    report: dict

    @property
    def result(self):
        (only,) = self.report["results"]
        return only

    @property
    def failure(self):
        return self.status, self.result["error"]["code"]


class Project:
    """One model, named net. Every target's root is a folder that the test can look into."""

    def __init__(self, folder: Path, model, targets, **model_keys):
        self.folder = folder
        self.root = folder / "device"
        self.retrain(model)
        document = {
            "models": {"net": {"path": "net.onnx", **model_keys}},
            "targets": {name: {"root": str(self.root), **keys} for name, keys in targets.items()},
        }
        (folder / "targets.yaml").write_text(yaml.safe_dump(document))

    def retrain(self, model):
        save(model, self.folder / "net.onnx")

    def run(self, task, target, *flags, fault=""):
        report = self.folder / "report.json"
        report.unlink(missing_ok=True)
        toolchain = (
            ("--toolchain", TOOLCHAIN) if task in ("build", "deploy") and "--bundle" not in flags else ()
        )
        line = (task, "--target", target, "--report", report, *toolchain, *flags)
        done = jetship(*line, cwd=self.folder, env={"JETSHIP_SIM_FAULT": fault})
        return Outcome(done.returncode, done.stdout + done.stderr, json.loads(report.read_text()))

    def succeed(self, task, target, *flags):
        outcome = self.run(task, target, *flags)
        assert outcome.status == 0, outcome.printed
        return outcome

    def build(self, target, out):
        self.succeed("build", target, "--out", out)
        return self.folder / out / f"net-{target}.tar"

    def live_files(self):
        current = self.root / "net/current"
        return {file: file.read_bytes() for file in current.resolve().rglob("*") if file.is_file()}
