"""int8 and evaluate, through the command line, on live releases."""

import json
from xml.etree import ElementTree

import pytest

from pipeline import api
from pipeline.delivery import evaluation
from tests.end_to_end.project import NANO, Project
from tests.kernel_choice.harness import build
from tests.support.cli import jetship
from tests.support.int8 import dense_chain, noise, save_inputs, save_scenes
from tests.support.models import tiny_mlp
from tests.support.yolo import tiny_yolo

CPU = {"mtriple": "x86_64-linux-gnu", "hosts": ["local://"]}


def test_a_yolo_in_int8_takes_frames_and_finds_what_its_file_finds(tmp_path):
    save_scenes(tmp_path / "pictures", 16)
    keys = {"frames": {"width": 96, "height": 54, "format": "nv12"}, "postprocess": "detect"}
    keys |= {"precision": "int8", "calibration": "pictures/*.png", "min_agreement": 0.8}
    yolo = Project(tmp_path, tiny_yolo(), {"cpu": CPU}, **keys)
    assert "layers are in int8, calibrated on 12 inputs" in yolo.succeed("deploy", "cpu").printed
    assert "layers are in int8" in yolo.succeed("build", "cpu").printed

    outcome = yolo.succeed("evaluate", "cpu", "--data", save_scenes(tmp_path / "new", 8, first=20))
    assert (outcome.result["measure"], outcome.result["inputs"]) == ("detections", 8)
    assert outcome.result["agreement"] >= 0.8
    yolo.retrain(tiny_yolo(seed=1))
    other = yolo.run("evaluate", "cpu", "--data", "new")
    assert other.failure == (6, "low-agreement")
    assert other.result["worst"][-1]["file"] in other.printed

    raw = Project(tmp_path, tiny_yolo(), {"cpu": CPU}, frames=keys["frames"])
    assert raw.run("evaluate", "cpu", "--data", "new").failure == (4, "release-differs")


def test_a_nano_gets_fp16_and_is_evaluated_like_any_other(tmp_path):
    save_inputs(tmp_path / "data", noise(8, x=(1, 8)))
    project = Project(tmp_path, tiny_mlp(), {"nano": NANO | {"precision": "int8"}}, calibration="data")
    assert "int8 instruction, so net runs in fp16" in project.succeed("deploy", "nano").printed
    result = project.succeed("evaluate", "nano", "--data", "data/*.npz").result
    assert result["simulated"]
    assert 0.9999 < result["agreement"] < 1


def test_one_calibration_and_one_evaluation_cover_several_sizes(tmp_path):
    proto = tiny_mlp()
    for value in (*proto.graph.input, *proto.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    save_inputs(tmp_path / "data", [*noise(5, x=(1, 8)), *noise(7, x=(3, 8))])
    keys = {"sizes": [{"x": [1, 8]}, {"x": [3, 8]}], "precision": "int8", "calibration": "data"}
    project = Project(tmp_path, proto, {"cpu": CPU}, **keys)
    project.succeed("deploy", "cpu")
    result = project.succeed("evaluate", "cpu", "--data", "data").result
    assert result["inputs"] == 12
    assert 0.99 < result["agreement"] < 0.999999


def test_pictures_that_leave_an_input_to_noise_are_warned_of(tmp_path):
    proto = build("(float[1,3,4,4] x, float[1] gain) => (float[1,3,4,4] y)", "y = Mul(x, gain)", {})
    project = Project(tmp_path, proto, {"cpu": CPU}, preprocess={"resize": "stretch"})
    project.succeed("deploy", "cpu")
    pictures = save_scenes(tmp_path / "pictures", 1)
    whole = save_inputs(tmp_path / "data", noise(1, x=(1, 3, 4, 4), gain=(1,)))
    assert "seeded noise" in project.succeed("evaluate", "cpu", "--data", pictures).printed
    assert "seeded noise" not in project.succeed("evaluate", "cpu", "--data", whole).printed


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    project = Project(
        folder, tiny_mlp(), {"cpu": CPU, "empty": CPU | {"root": str(folder / "none")}}, min_agreement=0.99
    )
    save_inputs(folder / "data [1]", noise(7, x=(1, 8)))
    project.succeed("deploy", "cpu")
    return project


@pytest.fixture
def project(deployed):
    deployed.retrain(tiny_mlp())
    return deployed


def test_a_release_that_is_not_the_file_exits_6_with_its_figures_in_each_report(project):
    project.retrain(tiny_mlp(seed=1))
    flags = ("--data", "data [1]", "--json", "--junit", "junit.xml", "--report", "report.json")
    done = jetship("evaluate", "--target", "cpu", *flags, cwd=project.folder)
    line = json.loads(done.stdout)
    assert (done.returncode, line["ok"], line["measure"], line["inputs"]) == (6, False, "cosine", 7)
    shares = [each["agreement"] for each in line["worst"]]
    assert shares == sorted(shares)
    assert line["agreement"] == pytest.approx(sum(shares) / 7)
    assert "[low-agreement]" in done.stderr
    (reported,) = json.loads((project.folder / "report.json").read_text())["results"]
    assert (reported["agreement"], reported["release"]) == (line["agreement"], line["release"])
    case = ElementTree.parse(project.folder / "junit.xml").find(".//testcase")
    assert case.find("failure").get("type") == "low-agreement"
    assert line["worst"][0]["file"] in case.find("system-out").text


def test_inputs_go_in_lots_and_each_meets_its_own_answer(project, monkeypatch):
    monkeypatch.setattr(evaluation, "_LOT_RUNS", 3)
    folder = project.folder
    (result,) = api.evaluate(file=folder / "targets.yaml", targets=["cpu"], data=folder / "data [1]")
    assert (result.ok, result.inputs, result.agreement) == (True, 7, pytest.approx(1))


def test_bad_input_is_refused(project):
    save_inputs(project.folder / "wide", noise(1, x=(1, 9)))
    save_scenes(project.folder / "pictures", 1)

    def failure(data, target="cpu"):
        try:
            file = project.folder / "targets.yaml"
            error = api.evaluate(file=file, targets=[target], data=data and project.folder / data)[0].error
        except api.JetshipError as raised:
            error = raised
        return error.exit_status, error.code

    assert failure(None) == (1, "usage")
    assert failure("*.onnx") == failure("wide") == (2, "bad-samples")
    assert failure("pictures") == (2, "no-picture-input")
    assert failure("data [1]", "empty") == (4, "not-deployed")
    project.retrain(build("(float[1,8] x) => (float[1,8] y)", "y = Relu(x)", {}))
    assert failure("data [1]") == (4, "release-differs")
    project.retrain(dense_chain())
    assert failure("wide") == (4, "release-differs")
