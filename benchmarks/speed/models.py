"""The four models, at batch 1."""

from pathlib import Path

from benchmarks.speed.mobilenet import mobilenet_v2
from pipeline.cache import cached_folder
from pipeline.config.types import Model

TITLES = {"resnet18": "ResNet-18", "resnet50": "ResNet-50", "mobilenetv2": "MobileNetV2", "minilm": "MiniLM"}


def benchmark_model(name: str) -> Model:
    if name == "minilm":
        tokens = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (1, 128))
        return Model(name, "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx", tokens)
    path = str(_mobilenet_file()) if name == "mobilenetv2" else f"example://{name}"
    return Model(name, path, {"input": (1, 3, 224, 224)})


def _mobilenet_file() -> Path:
    def fill(folder: Path) -> None:
        (folder / "model.onnx").write_bytes(mobilenet_v2().SerializeToString())

    return cached_folder("benchmarks", "mobilenetv2-1", fill)[0] / "model.onnx"
