"""The instructions that a GPU multiplies matrices with."""

from dataclasses import dataclass
from enum import IntEnum

from pipeline.hardware import Gpu
from pipeline.hardware.launch import WARP
from pipeline.hardware.rates import Unit, multiply_adds


class Core(IntEnum):
    """An instruction's number in tuning records."""

    FMA = 0
    HALF2 = 1
    TENSOR = 2  # wmma
    MMA = 3  # mma.sync, fed by ldmatrix
    TF32 = 4  # The same, on fp32 operands that it rounds.
    DP4A = 5
    TENSOR8 = 6  # wmma on int8
    MMA8 = 7


@dataclass(frozen=True)
class Instruction:
    shape: tuple[int, int, int]  # Rows, columns and depth.
    operands: str
    accumulator: str
    unit: Unit  # What the GPU must have for it, which also gives its rate.
    threads: int  # That issue it together, and make up a worker.

    def rate(self, gpu: Gpu) -> int:
        return multiply_adds(gpu.sm, self.unit)


INSTRUCTIONS = {
    Core.MMA: Instruction((16, 8, 16), "float16", "float32", "mma", WARP),
    Core.TF32: Instruction((16, 8, 8), "float32", "float32", "tf32", WARP),
    Core.TENSOR: Instruction((16, 16, 16), "float16", "float32", "tensor", WARP),
    # A few dozen terms at a time: longer sums are kept in fp32.
    Core.HALF2: Instruction((1, 2, 1), "float16", "float16", "half2", 1),
    Core.FMA: Instruction((1, 1, 1), "float32", "float32", "fp32", 1),
    Core.MMA8: Instruction((16, 8, 32), "int8", "int32", "mma8", WARP),
    Core.TENSOR8: Instruction((8, 32, 16), "int8", "int32", "tensor8", WARP),
    Core.DP4A: Instruction((1, 1, 4), "int8", "int32", "dp4a", 1),
}


def int8_core(gpu: Gpu) -> Core | None:
    """None unless an int8 instruction is the GPU's fastest."""
    fastest = max(INSTRUCTIONS, key=lambda core: INSTRUCTIONS[core].rate(gpu))
    return fastest if INSTRUCTIONS[fastest].operands == "int8" else None


def has_fp16(gpu: Gpu) -> bool:
    return bool(INSTRUCTIONS[Core.HALF2].rate(gpu))


def has_coarse_silu(gpu: Gpu) -> bool:
    """Whether a SiLU with an int8 result uses tanh.approx, as in intrinsics.cuh."""
    return gpu.sm >= 80


def sums_in_half(gpu: Gpu) -> bool:
    """Whether an fp16 layer's partial sums are fp16 too."""
    return has_fp16(gpu) and not INSTRUCTIONS[Core.TENSOR].rate(gpu)
