"""python -m benchmarks.speed cpu|gpu [OPTIONS]"""

import importlib
import sys

SECTIONS = ("cpu", "gpu")

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in SECTIONS:
        sys.exit(f"usage: {__doc__}")
    importlib.import_module(f"benchmarks.speed.{sys.argv[1]}").main(sys.argv[2:])
