"""Time and peak memory of `explain` on a 100 MB tuning log: `python -m benchmarks.explain`."""

import resource
import subprocess
import sys
import tempfile
import time

LOG_BYTES = 100_000_000
SKIPPED = (
    b"DEBUG:autotvm:No: 3\tGFLOPS: 0.00/0.00\tresult: MeasureResult(costs=(InstantiationError('Skipped "
    b"because of invalid gpu kernel'),), error_no=1, all_cost=0.03)\t[('tile_f', [-1, 4])],None,77\n"
)
CAUSE = b"AttributeError: Invalid config option, cannot recognize 'target'\n"


def main() -> None:
    with tempfile.NamedTemporaryFile() as log:
        for part in range(100):
            log.write(SKIPPED * (LOG_BYTES // 100 // len(SKIPPED)) + (CAUSE if part == 70 else b""))
        log.flush()
        start = time.perf_counter()
        printed = subprocess.check_output([sys.executable, "-m", "pipeline", "explain", "--log", log.name])
        seconds = time.perf_counter() - start
    assert printed.startswith(b"Cause: old-target-option"), printed
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    print(f"{LOG_BYTES / 1e6:.0f} MB in {seconds:.1f} s, at most {peak / 1e6:.0f} MB of memory")


if __name__ == "__main__":
    main()
