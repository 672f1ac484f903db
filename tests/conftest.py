"""Also loaded on offline GPU hosts, so it imports nothing of paramiko, docker or rattler."""

import os
import signal

import pytest

from tests.support import parts


def pytest_configure():
    os.environ["JETSHIP_SIM_SANITIZE"] = "1"
    # A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not parts.has_gpu():
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture(scope="session")
def docker_engine():
    return parts.require_docker()
