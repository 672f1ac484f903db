"""Stock TVM on the GPU. Its CUDA runtime and ours cannot share a process."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from benchmarks.speed.frame import STOCK, Contender, timed


def compile_stock(onnx_file: Path, library: Path) -> None:
    import onnx
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    module = tvm.relax.transform.DecomposeOpsForInference()(from_onnx(onnx.load(onnx_file)))
    tvm.compile(module, tvm.target.Target.from_device(tvm.cuda())).export_library(str(library))


def stock(library: Path, inputs: dict[str, NDArray[Any]]) -> Contender:
    import tvm

    gpu = tvm.cuda()
    main = tvm.relax.VirtualMachine(tvm.runtime.load_module(str(library)), gpu)["main"]
    arguments = [tvm.runtime.tensor(array, gpu) for array in inputs.values()]

    def call() -> Any:
        output = main(*arguments)
        gpu.sync()
        return output

    return timed(STOCK, call, lambda: [call().numpy()])
