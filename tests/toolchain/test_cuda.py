"""Each pinned CUDA compiler, on the intrinsics of the schedule rules."""

import json

import msgspec
import pytest

from pipeline.checks.device_code import read_device_code
from pipeline.compiler.cuda import portable_source, read_resources
from pipeline.config.platforms import resolve_platform
from pipeline.errors import BuildError
from pipeline.hardware.launch import Resources
from pipeline.progress import Reporter
from pipeline.toolchain.choose import choose_toolchain
from pipeline.toolchain.layers import install_layer
from pipeline.toolchain.pins import load_layer
from pipeline.toolchain.sources import PACKAGE
from tests.support.parts import require_program

KERNEL = """
extern "C" __global__ void __launch_bounds__(256) reverse(float* x, unsigned* pairs) {
  __shared__ float tile[256];
  tile[threadIdx.x] = x[threadIdx.x] / 0x1.8p+1f;
  __syncthreads();
  x[threadIdx.x] = tile[255 - threadIdx.x];
  pairs[0] = jetship_fma_half2<1>(pairs[1], pairs[2], pairs[3]);
}
"""
SOURCE = (PACKAGE / "compiler/gpu/intrinsics.cuh").read_text() + KERNEL
JOB = """
    import msgspec
    from pipeline.compiler.cuda import compile_cuda
    from pipeline.hardware import Gpu
    gpu = msgspec.json.decode((inputs / "gpu").read_text(), type=Gpu)
    code = compile_cuda((inputs / "source").read_text(), gpu)
    (outputs / "image").write_bytes(code.image)
    (outputs / "resources").write_bytes(msgspec.json.encode(code.resources))
"""


@pytest.fixture
def compile_for(run_job):
    def compile_for(keys, source=SOURCE, kind="native"):
        platform = resolve_platform(**keys)
        files = {"gpu": msgspec.json.encode(platform.gpu).decode(), "source": source}
        outputs = run_job(choose_toolchain(platform, kind), JOB, files)
        return (outputs / "image").read_bytes(), json.loads((outputs / "resources").read_text())

    return compile_for


@pytest.mark.parametrize(("board", "arch"), [("nano", "sm_53"), ("tx2", "sm_62"), ("xavier-nx", "sm_72")])
def test_jetpack_4_gets_ptx_6_5_without_fast_math(compile_for, board, arch):
    image, resources = compile_for({"board": f"jetson-{board}", "jetpack": "4.6"})
    assert f".version 6.5\n.target {arch}\n".encode() in image
    assert b"fma.rn.f16x2" in image
    assert b"div.rn.f32" in image
    assert resources["reverse"]["static_shared"] == 1024


@pytest.mark.parametrize(
    ("keys", "sm"),
    [
        ({"board": "jetson-xavier-nx", "jetpack": "5"}, 72),
        ({"board": "jetson-orin-nano", "jetpack": "5"}, 87),
        ({"board": "jetson-orin-nano", "jetpack": "6.2"}, 87),
        ({"board": "jetson-agx-thor", "jetpack": "7"}, 110),
        ({"arch": "sm_89", "cuda": "11.8"}, 89),
        ({"arch": "sm_61", "cuda": "12.2"}, 61),
        ({"arch": "sm_120", "cuda": "12.8"}, 120),
        ({"arch": "sm_90a", "cuda": "13.0"}, 90),
    ],
)
def test_later_drivers_get_a_cubin(compile_for, keys, sm):
    image, resources = compile_for(keys)
    assert image.startswith(b"\x7fELF")
    assert read_device_code(image).sm == sm
    assert resources["reverse"]["static_shared"] == 1024
    assert 4 < resources["reverse"]["registers"] < 64


def test_an_instruction_that_the_nano_lacks_is_refused(compile_for):
    source = 'extern "C" __global__ void add(double* x) { atomicAdd(x, 1.0); }'
    with pytest.raises(BuildError, match=r"ptxas rejected .*sm_60"):
        compile_for({"board": "jetson-nano", "jetpack": "4.6"}, source)


def test_a_source_error_is_one_line_and_the_rest_is_logged(compile_for):
    with pytest.raises(BuildError) as failure:
        compile_for({"arch": "sm_75", "cuda": "12.2"}, "__global__ void f() { first; second; }")
    assert "first" in failure.value.message
    assert "second" not in failure.value.message
    assert "second" in failure.value.log


def test_system_takes_a_copy_of_the_layer_for_cuda_10(compile_for, monkeypatch):
    """Its ptxas is a later toolkit's."""
    monkeypatch.setenv("CUDA_HOME", str(install_layer(load_layer("cuda-10.2"), Reporter())))
    nano = {"arch": "sm_53", "cuda": "10.2", "mtriple": "x86_64-linux-gnu"}
    assert compile_for(nano, kind="system") == compile_for(nano)


def test_system_takes_the_toolkit_of_cuda_home_if_it_fits(compile_for, monkeypatch):
    require_program("g++")
    monkeypatch.setenv("CUDA_HOME", str(install_layer(load_layer("cuda-13.0"), Reporter())))
    h100 = {"arch": "sm_90", "cuda": "13.0"}
    assert compile_for(h100, kind="system") == compile_for(h100)
    with pytest.raises(BuildError, match=r"CUDA 13\.0\.\d+ cannot build sm_90 for a CUDA 12\.2 driver"):
        compile_for({"arch": "sm_90", "cuda": "12.2"}, kind="system")


def test_hex_floats_become_the_same_decimals():
    assert portable_source("-0x1.8p+1f * 0x1p-3 + 0xff") == "-3.0f * 0.125 + 0xff"


def test_a_helpers_figures_are_not_taken_for_the_kernels():
    log = """
        ptxas info    : Compiling entry function 'conv' for 'sm_53'
        ptxas info    : Function properties for conv
            0 bytes stack frame, 8 bytes spill stores, 12 bytes spill loads
        ptxas info    : Used 32 registers, 336 bytes cmem[0]
        ptxas info    : Function properties for helper
            40 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads, 64 bytes smem
    """
    assert read_resources(log) == {"conv": Resources(32, 0, 8, 12, 0)}
