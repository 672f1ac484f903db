"""Which files `calibration` and --data name, in folders as they really are."""

import pytest

from pipeline.config.load import load_project
from pipeline.model.source import calibration_files

FILES = (
    "set [1]/a.JPG",
    "set [1]/Thumbs.db",
    "set [1]/._a.JPG",
    "set 1/b.jpg",
    "classes/Thumbs.db",
    "classes/cat/c.png",
    "classes/dog/d.npz",
)


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("set [1]", "a"),
        ("set [1]/*.jpg", "a"),
        ("set [12]/*.jpg", "b"),
        ("classes", "cd"),
        ("classes/*", "cd"),
        ("classes/**/*.png", "c"),
    ],
)
def test_a_pattern_names_its_inputs(pattern, names, tmp_path):
    project = tmp_path / "project [old]"
    for name in FILES:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).touch()
    entry = f"{{path: a.onnx, precision: int8, calibration: '{pattern}'}}"
    (project / "targets.yaml").write_text(f"models: {{net: {entry}}}\ntargets: {{cpu: }}")
    (model,) = load_project(project / "targets.yaml").targets["cpu"].models
    assert [file.stem for file in calibration_files(model)] == list(names)
