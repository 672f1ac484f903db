"""The PyTorch models that the GPU benchmark exports, and races against at their fastest."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file

from benchmarks.speed.frame import Contender, timed

PEER = "PyTorch"
_TORCHVISION_NAMES = {"mobilenetv2": "mobilenet_v2"}
_MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}

Inputs = dict[str, NDArray[Any]]


def torch_model(name: str, resnet18_weights: Path | None) -> tuple[Any, Inputs]:
    """The model and an input for it. Its weights are seeded unless given, so that nothing is downloaded."""
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    if name == "minilm":
        from transformers import BertConfig, BertModel

        tokens = {
            "input_ids": random.integers(1000, 30000, (1, 128)),
            "token_type_ids": np.zeros((1, 128), int),
        }
        mask = {"attention_mask": (np.arange(128) < 100).astype(np.int64)[None]}
        return _Encoder(BertModel(BertConfig(**_MINILM), add_pooling_layer=False)).eval(), tokens | mask

    import torchvision

    model = torchvision.models.get_model(_TORCHVISION_NAMES.get(name, name))
    if name == "resnet18" and resnet18_weights:
        model.load_state_dict(load_file(resnet18_weights))
    else:
        _seed_batch_norms(model)
    return model.eval(), {"input": random.standard_normal((1, 3, 224, 224), np.float32)}


def _seed_batch_norms(model: Any) -> None:
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            # With a trained net's gains and offsets, rounding errors do not grow from layer to layer.
            torch.nn.init.uniform_(layer.weight, 0.3, 0.7)
            torch.nn.init.uniform_(layer.bias, 0.2, 0.8)
            layer.momentum = None
    with torch.no_grad():
        model.train()(torch.randn(2, 3, 224, 224))


class _Encoder(torch.nn.Module):  # type: ignore[misc]
    """BERT without the mask checks of `transformers`, which wait for the GPU and so cannot be captured."""

    def __init__(self, bert: Any) -> None:
        super().__init__()
        self.bert = bert

    def forward(self, input_ids: Any, token_type_ids: Any, attention_mask: Any) -> Any:
        hidden = self.bert.embeddings(input_ids=input_ids, token_type_ids=token_type_ids)
        mask = (1 - attention_mask[:, None, None, :].to(hidden.dtype)) * -10000.0
        return self.bert.encoder(hidden, attention_mask=mask)[0]


def export(model: Any, inputs: Inputs, file: Path) -> None:
    arguments = tuple(map(torch.from_numpy, inputs.values()))
    with torch.no_grad():
        torch.onnx.export(model, arguments, file, input_names=list(inputs), opset_version=17, dynamo=False)


def peer(model: Any, inputs: Inputs, precision: str) -> Contender:
    """cuDNN autotuned, batch norms folded, replayed as a CUDA graph, in the faster memory format."""
    from torch.fx.experimental.optimization import fuse

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    dtype = torch.float16 if precision == "fp16" else torch.float32
    formats = [torch.contiguous_format]
    if "input" in inputs:
        model = fuse(model)
        formats.append(torch.channels_last)
    forms = [_captured(model, inputs, dtype, memory_format) for memory_format in formats]
    return min(forms, key=lambda form: float(np.median(form.time(50))))


def _captured(model: Any, inputs: Inputs, dtype: Any, memory_format: Any) -> Contender:
    model = copy.deepcopy(model).to("cuda", dtype, memory_format=memory_format)
    arguments = [torch.from_numpy(array).cuda() for array in inputs.values()]
    arguments = [x.to(dtype, memory_format=memory_format) if x.is_floating_point() else x for x in arguments]
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    with torch.no_grad():
        for _ in range(3):
            model(*arguments)
        with torch.cuda.graph(graph):
            output = model(*arguments)

    def replay(_kept_alive: object = (model, arguments)) -> None:
        graph.replay()
        stream.synchronize()

    replay()
    return timed(PEER, replay, lambda: [output.float().cpu().numpy()])


def describe_gpu() -> tuple[str, dict[str, object]]:
    """The hardware in words, and as the keys of a target."""
    gpu = torch.cuda.get_device_properties(0)
    words = f"an {gpu.name}, with PyTorch {torch.__version__.split('+')[0]}"
    arch = f"sm_{gpu.major}{gpu.minor}"
    return words, {"arch": arch, "cuda": torch.version.cuda, "multiprocessors": gpu.multi_processor_count}
