"""The real parts that tests need of this machine."""

import ctypes
import functools
import os
import shutil

import pytest


def missing(part):
    """CI must have every part, the GPU aside. Elsewhere the test is skipped."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"{part} is missing, and CI=true")
    pytest.skip(f"{part} is missing")


def require_program(name):
    return shutil.which(name) or missing(name)


def require_docker():
    """A client of an engine that answers."""
    from pipeline.errors import BuildError
    from pipeline.toolchain.engine import connect_engine

    try:
        return connect_engine()
    except BuildError:
        return missing("A Docker engine")


@functools.cache
def has_gpu():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0
