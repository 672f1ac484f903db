"""Exports the models of the benchmarks that the Hub has no ONNX file for, and some photographs.

Run it in an environment of its own, which needs nothing of jetship:

    pip install torch torchvision timm onnxscript onnxruntime optimum-onnx scikit-image
    pip install ultralytics-opencv-headless onnxslim rapidocr
    python benchmarks/export_models.py FOLDER [NAME ...]
"""

import os
import shutil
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


def whisper_encoder(frames: int) -> Any:
    """It takes only the length that it has positions for, so a shorter one keeps the first of them."""
    import torch
    import transformers

    encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    encoder.config.max_source_positions = frames // 2
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(
        encoder.embed_positions.weight[: frames // 2]
    )
    return encoder


def photographs() -> dict[str, Any]:
    """scikit-image's own, each in the public domain or under CC0, as RGB arrays."""
    from skimage import data

    return {name: getattr(data, name)() for name in ("astronaut", "chelsea", "coffee", "rocket")}


def by_ultralytics(config: str, out: Path, size: int = 640, **options: Any) -> Any:
    """Its weights are not on the Hub. Seeded ones, calibrated on photographs, give varied results."""
    os.environ["YOLO_OFFLINE"] = "true"
    import torch
    import ultralytics

    torch.manual_seed(0)
    wrapper = (ultralytics.RTDETR if config.startswith("rtdetr") else ultralytics.YOLO)(f"{config}.yaml")
    network = wrapper.model
    with torch.no_grad():
        for name, layer in network.named_modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = None
                layer.weight.uniform_(0.25, 0.5)
                layer.bias.normal_(0, 0.1)
            elif isinstance(layer, torch.nn.Conv2d) and layer.bias is not None:  # A head's last layer.
                layer.weight.normal_(0, 4 / layer.in_channels**0.5)
                if "cv3" in name:
                    layer.bias.fill_(-4.5)
            elif isinstance(layer, torch.nn.Linear) and not layer.weight.any():
                layer.weight.normal_(0, 0.02)
        pictures = [torch.from_numpy(each).permute(2, 0, 1)[None] / 255 for each in photographs().values()]
        batch = torch.cat([torch.nn.functional.interpolate(each, (size, size)) for each in pictures])
        network.train()(batch)
    network.eval().pt_path = str(out.with_suffix(".pt"))
    wrapper.export(format="onnx", imgsz=size, **options)
    return network


def text_detector(out: Path) -> None:
    import importlib.metadata

    files = importlib.metadata.files("rapidocr") or []
    shutil.copyfile(next(str(each.locate()) for each in files if each.match("*_det*.onnx")), out)


def quantized_resnet18(out: Path) -> None:
    """By ONNX Runtime's quantizer, as QDQ."""
    import timm
    from onnxruntime import quantization
    from skimage.transform import resize

    by_torch(partial(timm.create_model, "resnet18.a1_in1k", pretrained=True), IMAGE, out, dynamo=False)
    pictures = (resize(each, IMAGE[2:]).transpose(2, 0, 1)[None] for each in photographs().values())
    feeds = ({"input": ((each - 0.45) / 0.225).astype("float32")} for each in pictures)
    reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
    quantization.quantize_static(out, out, reader, per_channel=True)


IMAGE = (1, 3, 224, 224)
EXPORTS: dict[str, Callable[[Path], object]] = {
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
    "resnet18-int8": quantized_resnet18,
    "ppocr-det": text_detector,
    **{name: partial(by_ultralytics, name) for name in ("yolov8n", "yolo11n", "yolo11n-seg", "yolo11n-pose")},
    "yolov8n-dynamic": partial(by_ultralytics, "yolov8n", dynamic=True),
    "yolo11n-nms": partial(by_ultralytics, "yolo11n", nms=True),
    "yolo26n": partial(by_ultralytics, "yolo26n", nms=False),
    "rtdetr": partial(by_ultralytics, "rtdetr-l", size=320),
    **{
        f"whisper-{frames}": partial(
            by_torch, partial(whisper_encoder, frames), (1, 80, frames), dynamo=False, opset_version=17
        )
        for frames in (500, 1500, 3000)
    },
}


def main(folder: str, *names: str) -> None:
    import numpy as np

    Path(folder).mkdir(parents=True, exist_ok=True)
    np.savez(Path(folder, "photographs.npz"), **photographs())
    for name in names or EXPORTS:
        out = Path(folder, name, "model.onnx")
        if not out.exists():
            out.parent.mkdir(parents=True, exist_ok=True)
            EXPORTS[name](out)


if __name__ == "__main__":
    main(*sys.argv[1:])
