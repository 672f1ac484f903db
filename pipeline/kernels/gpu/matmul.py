"""Convolutions, dense layers and batched matrix products, as tiles of an implicit GEMM."""

from functools import cache

from pipeline.hardware import Gpu, Platform
from pipeline.kernels.algorithm import (
    Algorithm,
    Array,
    filter_matrices,
    floats_as_stored,
    pad_filters,
)
from pipeline.kernels.gpu.access import reads_in_place
from pipeline.kernels.gpu.cost import cycles
from pipeline.kernels.gpu.shape import FILTER_MULTIPLE, Shape, shape_of
from pipeline.kernels.gpu.tiling import Plan, Tiling, possible_plans
from pipeline.kernels.protocol import Knobs
from pipeline.kernels.workloads import BatchMatMul, Conv

_EMITTER = "pipeline.compiler.gpu.matmul:build"


def _applies(workload: Conv | BatchMatMul, platform: Platform) -> bool:
    if isinstance(workload, Conv):
        return len(workload.factors) == 1 and reads_in_place(workload, platform)
    return floats_as_stored(workload, platform) and workload.inputs[0].dtype == workload.inputs[1].dtype


def _candidates(workload: Conv | BatchMatMul, platform: Platform) -> list[Knobs]:
    tilings = _ranked(shape_of(workload), platform.gpu)
    return [{name: int(value) for name, value in tiling._asdict().items()} for tiling in tilings]


@cache
def _ranked(shape: Shape, gpu: Gpu) -> list[Tiling]:
    return [plan.tiling for plan in sorted(possible_plans(shape, gpu), key=cycles)]


def _cost(conv: Conv, platform: Platform) -> float:
    assert platform.gpu is not None
    shape = shape_of(conv)
    return cycles(Plan(shape, _ranked(shape, platform.gpu)[0], platform.gpu))


def _pack(conv: Conv, weights: Array) -> Array:
    return pad_filters(filter_matrices(conv, weights), FILTER_MULTIPLE)


ALGORITHMS = (
    Algorithm("gemm", Conv, _applies, _candidates, _EMITTER, _pack, cost=_cost),
    Algorithm("gemm", BatchMatMul, _applies, _candidates, _EMITTER),
)
