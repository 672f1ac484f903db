"""Kernels written in PTX to use a chosen number of registers, and ptxas to assemble them.

`python -m tests.support.ptx DIR` writes cubins of older toolkits, for a GPU host that has only its own.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from pipeline.compiler.cuda import read_resources
from pipeline.compiler.tools import find_cuda

# The first PTX version that knows each target.
FIRST_PTX = {
    **{"sm_53": "6.5", "sm_61": "6.5", "sm_72": "6.5", "sm_75": "6.5", "sm_80": "7.0", "sm_86": "7.1"},
    **{"sm_87": "7.4", "sm_89": "7.8", "sm_90": "7.8", "sm_90a": "8.0"},
    **{"sm_100": "8.6", "sm_100f": "8.8", "sm_120": "8.7"},
}


def kernel(name, registers=24, static_shared=0):
    """Holds more values at once than `registers` allow. Given a null pointer, it returns at once."""
    values = range(registers + 4)
    lines = [
        f".visible .entry {name}(.param .u64 data) .maxnreg {registers} {{",
        f".reg .pred %null; .reg .u64 %data; .reg .f32 %v<{len(values)}>;",
        f".shared .align 4 .b8 tile[{static_shared}];" if static_shared else "",
        "ld.param.u64 %data, [data]; setp.eq.u64 %null, %data, 0; @%null ret;",
        *(f"ld.volatile.global.f32 %v{i}, [%data+{4 * i}];" for i in values),
        "st.volatile.shared.f32 [tile], %v0;" if static_shared else "",
        *(f"st.volatile.global.f32 [%data+{4 * i}], %v{i};" for i in reversed(values)),
        "ret; }",
    ]
    return "\n".join(lines)


def module(arch, kernels=None, version=None):
    header = f".version {version or FIRST_PTX[arch]}\n.target {arch}\n.address_size 64\n"
    return (header + "\n".join(kernels or [kernel("k")]) + "\n").encode()


def assemble(ptxas, arch, ptx):
    """The cubin, and each kernel's resources as jetship reads them from ptxas."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.ptx").write_bytes(ptx)
        command = [ptxas, f"-arch={arch}", "-v", "k.ptx", "-o", "k.cubin"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return Path(folder, "k.cubin").read_bytes(), read_resources(done.stdout + done.stderr)


def pinned_ptxas(layer):
    from pipeline.progress import Reporter
    from pipeline.toolchain.layers import install_layer
    from pipeline.toolchain.pins import load_layer

    return find_cuda(install_layer(load_layer(layer), Reporter())).ptxas


if __name__ == "__main__":
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    for layer in ("cuda-10.2", "cuda-12.2"):
        for arch in ("sm_53", "sm_61", "sm_75", "sm_80", "sm_87", "sm_90"):
            (out / f"{layer}-{arch}.cubin").write_bytes(assemble(pinned_ptxas(layer), arch, module(arch))[0])
