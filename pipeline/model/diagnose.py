"""Says what a file is, when it is not an ONNX model."""

import zipfile
from pathlib import Path

from pipeline.errors import InputError

_FROM_TORCH = "Export it with torch.onnx.export(model, inputs, 'model.onnx'), and give that file's path."
_FROM_TENSORFLOW = "Convert it with tf2onnx, and give the path of the .onnx file."


def lfs_pointer(file: Path) -> InputError | None:
    if not _head(file).startswith(b"version https://git-lfs"):
        return None
    return InputError(
        "git-lfs-pointer",
        f"{file} is a Git LFS pointer, not the file that it stands for.",
        "Run `git lfs install && git lfs pull` in its repository. In CI, check out with LFS turned on.",
    )


def not_onnx(file: Path, detail: str = "") -> InputError:
    """The error for a file that did not parse."""
    if pointer := lfs_pointer(file):
        return pointer
    if known := _recognise(file):
        return InputError("not-onnx", f"{file} is {known[0]}, not an ONNX model.", known[1])
    return InputError(
        "corrupt-model",
        f"{file} is not a whole ONNX model: it is damaged, cut short, or of another format.",
        "Copy, download or export it again.",
        log=detail,
    )


def _recognise(file: Path) -> tuple[str, str] | None:
    head = _head(file)
    members = _archive_members(file) if head.startswith(b"PK") else []
    pickled = head[:1] == b"\x80" and head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05")
    if not head:
        return "an empty file", "Copy, download or export it again."
    if head[:4] in (b"ftrt", b"ptrt") or b"ftrt" in head or file.suffix in (".engine", ".plan", ".trt"):
        return "a TensorRT engine", "An engine cannot be converted back. Use the ONNX file it was built from."
    if pickled or file.suffix in (".pt", ".pth", ".pt2") or any(name.endswith(".pkl") for name in members):
        return "a PyTorch checkpoint", _FROM_TORCH
    if head[8:10] == b'{"':
        return "a safetensors file, which holds weights and no graph", _FROM_TORCH
    if head[4:8] == b"TFL3":
        return "a TensorFlow Lite model", _FROM_TENSORFLOW
    if head.startswith(b"\x89HDF") or "model.weights.h5" in members:
        return "a Keras model", _FROM_TENSORFLOW
    if head[4:8] == b"ORTM":
        return "in ONNX Runtime's own format", "Use the .onnx file that it was converted from."
    if members or head.startswith(b"\x1f\x8b") or head[257:262] == b"ustar":
        return "an archive", "Unpack it, and give the path of the .onnx file inside."
    if head.lstrip().lower().startswith((b"<!doctype", b"<html")):
        return "a web page", "Download the raw file, not the page that shows it."
    return None


def _head(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(1024)


def _archive_members(file: Path) -> list[str]:
    try:
        with zipfile.ZipFile(file) as archive:
            return archive.namelist()
    except (zipfile.BadZipFile, OSError):
        return []
