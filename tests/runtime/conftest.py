import functools
import shutil
from dataclasses import replace

import pytest

from tests.support.models import tiny_cnn
from tests.support.runner import Release


@pytest.fixture(scope="session")
def cnn_on(tmp_path_factory):
    return functools.cache(lambda device: Release.build(tiny_cnn(), device, tmp_path_factory.mktemp(device)))


@pytest.fixture
def cnn_copy(cnn_on, tmp_path):
    """A CPU release that the test may damage."""
    release = cnn_on("cpu")
    return replace(release, folder=shutil.copytree(release.folder, tmp_path / "copy"))
