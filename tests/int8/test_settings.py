"""The keys that depend on a precision, which a target may be the one to give."""

import pytest

from pipeline.config.load import load_project


def project(tmp_path, model, target=""):
    text = f"models:\n  net: {{path: a.onnx, {model}}}\ntargets: {{plain: , other: {{{target}}}}}"
    (tmp_path / "targets.yaml").write_text(text)
    return load_project(tmp_path / "targets.yaml")


@pytest.mark.parametrize("precision", ["int8", "{net: fp16}"])
def test_fp32_nodes_go_with_a_targets_precision(precision, tmp_path):
    (model,) = project(tmp_path, "fp32_nodes: [a]", f"precision: {precision}").targets["other"].models
    assert model.fp32_nodes == ("a",)


def test_calibration_that_nothing_uses_is_warned_of(tmp_path):
    (warning,) = project(tmp_path, "calibration: pictures").warnings
    assert "targets.yaml:2: models.net.calibration" in warning and "`precision: int8`" in warning
    assert not project(tmp_path, "calibration: pictures", "precision: int8").warnings
