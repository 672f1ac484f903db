import pytest

from pipeline.config.platforms import resolve_platform
from tests.support import standin
from tests.support.gpu_rules import trials_of
from tests.support.workloads import cases


@pytest.mark.parametrize(
    ("arch", "dtype"),
    [
        ("sm_53", "float32"),  # Through registers.
        ("sm_53", "float16"),  # half2, and fp16 widened in shared memory.
        ("sm_75", "float16"),  # Tensor cores.
        ("sm_90", "float32"),  # Asynchronous copies.
        ("sm_90", "float16"),
    ],
)
def test_schedules_are_right_at_odd_shapes_on_the_simulated_driver(arch, dtype):
    platform = resolve_platform(arch=arch, cuda="10.2" if arch == "sm_53" else "12.2")
    source, trials = trials_of(cases(dtype), platform, others=1)
    standin.launch_all(source, [trial.launch for trial in trials], platform.gpu.sm)
    for trial in trials:
        trial.check()
