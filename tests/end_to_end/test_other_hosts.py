"""The whole line to a real OpenSSH server, and to simulated boards of other kinds."""

import subprocess

import numpy as np
import pytest

from tests.end_to_end.project import Project
from tests.support.models import run_reference, tiny_cnn
from tests.support.sshd import openssh_program, running_sshd


def test_a_cpu_release_deployed_over_ssh_matches_onnx_runtime_on_new_inputs(tmp_path):
    model = tiny_cnn()
    with running_sshd(tmp_path / "server") as server:
        target = {"hosts": [server.alias], "ssh_config": str(server.ssh_config), "root": "~/my models"}
        outcome = Project(tmp_path, model, {"cpu": {"mtriple": "x86_64-linux-gnu", **target}}).succeed(
            "deploy", "cpu", "--require-hardware"
        )
        assert not outcome.report["simulated"]
        assert set(outcome.result["smoke"]["latency_ms"]) == {"p50", "p90", "p99"}
        for picture in np.random.default_rng(7).normal(1, 3, (2, 1, 3, 8, 8)).astype(np.float32):
            np.save(server.home / "x.npy", picture)
            command = "'my models'/net/current/run --input input=x.npy --out answer"
            subprocess.run(
                [openssh_program("ssh"), "-nF", server.ssh_config, server.alias, command], check=True
            )
            (expected,) = run_reference(model, {"input": picture})
            np.testing.assert_allclose(np.load(server.home / "answer/0.npy"), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("target", "precision"),
    [
        ({"board": "jetson-orin-nano", "jetpack": "6.0"}, "fp16"),
        ({"arch": "sm_75", "cuda": "12.2", "mtriple": "x86_64-linux-gnu"}, "fp32"),
        ({"mtriple": "aarch64-linux-gnu", "mcpu": "cortex-a76"}, "fp32"),
    ],
    ids=["orin", "desktop-gpu", "arm-cpu"],
)
def test_other_simulated_boards(tmp_path, target, precision):
    project = Project(
        tmp_path, tiny_cnn(), {"board": {**target, "hosts": ["sim://test"]}}, precision=precision
    )
    result = project.succeed("deploy", "board").result
    assert result["simulated"]
    assert result["smoke"]["latency_ms"] is None
