"""Exports the models of `benchmarks.real_models` that the Hub has no ONNX file for.

Run it in an environment of its own, which needs nothing of jetship:

    pip install torch torchvision timm onnxscript onnxruntime optimum-onnx
    python benchmarks/export_models.py FOLDER [NAME ...]
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any


def by_optimum(repository: str, task: str, out: Path, **options: Any) -> None:
    from optimum.exporters.onnx import main_export

    main_export(repository, out.parent, task=task, do_validation=False, **options)


def by_torch(make: Callable[[], Any], shape: tuple[int, ...], out: Path, **options: Any) -> None:
    import torch

    torch.manual_seed(0)
    model = make().eval()
    example = torch.rand(shape).to(next(model.parameters()).dtype)
    torch.onnx.export(model, (example,), str(out), input_names=["input"], **options)


def pretrained(kind: str, repository: str) -> Callable[[], Any]:
    def make() -> Any:
        import transformers

        return getattr(transformers, kind).from_pretrained(repository)

    return make


def untrained(name: str, **options: Any) -> Callable[[], Any]:
    """torchvision's weights are not on the Hub. Seeded ones exercise the same operators."""

    def make() -> Any:
        import torch
        import torchvision

        model = torchvision.models.get_model(name, weights=None, **options)
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = None
        if not name.startswith("ssd"):
            # Statistics of inputs like smoke's keep the activations from vanishing, or from exploding.
            model.train()(torch.randn(4, *IMAGE[1:]))
        return model

    return make


def resnet18_in_fp16() -> Any:
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True).half()


IMAGE = (1, 3, 224, 224)
EXPORTS: dict[str, Callable[[Path], None]] = {
    "resnet50": partial(by_optimum, "microsoft/resnet-50", "image-classification"),
    "distilbert": partial(
        by_optimum, "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "text-classification"
    ),
    "detr": partial(by_optimum, "facebook/detr-resnet-50", "object-detection"),
    "vit": partial(
        by_torch,
        pretrained("AutoModelForImageClassification", "google/vit-base-patch16-224"),
        IMAGE,
        dynamo=True,
    ),
    "dinov2": partial(by_torch, pretrained("AutoModel", "facebook/dinov2-small"), IMAGE, dynamo=False),
    "resnet18-fp16": partial(by_torch, resnet18_in_fp16, (1, 3, 96, 96), dynamo=False),
    "lraspp": partial(
        by_torch,
        untrained("lraspp_mobilenet_v3_large", weights_backbone=None),
        IMAGE,
        dynamo=False,
        opset_version=11,
        keep_initializers_as_inputs=True,
    ),
    "ssdlite": partial(
        by_torch,
        untrained("ssdlite320_mobilenet_v3_large", weights_backbone=None, num_classes=3),
        (1, 3, 320, 320),
        dynamo=False,
    ),
}


def main(folder: str, *names: str) -> None:
    for name in names or EXPORTS:
        out = Path(folder, name, "model.onnx")
        if not out.exists():
            out.parent.mkdir(parents=True, exist_ok=True)
            EXPORTS[name](out)


if __name__ == "__main__":
    main(*sys.argv[1:])
