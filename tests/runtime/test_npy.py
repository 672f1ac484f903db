"""Seeded properties of the .npy reader, under AddressSanitizer and UndefinedBehaviorSanitizer."""

import io
import os
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from pipeline.runtime.recipe import SOURCES
from tests.support.parts import require_program

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
CODES = ["?", "i1", "u1", *(order + kind + size for order in "<>" for kind in "fiu" for size in "248")]
SHAPES = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """The array that our reader finds in some bytes, or the text of its refusal."""
    folder = tmp_path_factory.mktemp("npy")
    flags = [
        "-std=c++20",
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover=all",
        "-D_GLIBCXX_ASSERTIONS",
    ]
    source = Path(__file__).with_name("npy_copy.cc")
    subprocess.run(
        [require_program("g++"), *flags, f"-I{SOURCES}", source, "-o", folder / "copy"], check=True
    )
    # The leak checker needs ptrace, which containers often deny.
    environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0:max_allocation_size_mb=64"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(folder / "copy", env=environment, **pipes) as reader:

        def read(content):
            (folder / "x.npy").write_bytes(content)
            print(folder / "x.npy", file=reader.stdin)
            answer = reader.stdout.readline().strip()
            assert answer == "ok" or answer.startswith("bad-input: "), "a sanitizer stopped the reader"
            return np.load(folder / "x.npy.out") if answer == "ok" else answer

        yield read
    assert reader.returncode == 0


def saved(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


@st.composite
def files(draw):
    dtype, shape = np.dtype(draw(st.sampled_from(CODES))), draw(SHAPES)
    noise = np.random.default_rng(draw(st.integers(0, 2**32))).bytes(int(np.prod(shape)) * dtype.itemsize)
    array = np.frombuffer(noise, dtype).reshape(shape, order=draw(st.sampled_from("CF")))
    return saved(array, draw(st.sampled_from([(1, 0), (2, 0), (3, 0)])))


def assert_as_numpy_reads_it(ours, content):
    theirs = np.load(io.BytesIO(content))
    theirs = theirs if theirs.dtype.isnative else theirs.byteswap().view(theirs.dtype.newbyteorder())
    assert (ours.dtype, ours.shape, ours.tobytes()) == (theirs.dtype, theirs.shape, theirs.tobytes())


def with_header(text, data=b""):
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode() + data


@seeded
@given(files())
def test_every_order_of_bytes_and_axes_reads_as_in_numpy(read, content):
    assert_as_numpy_reads_it(read(content), content)


@seeded
@given(files(), st.data())
def test_a_file_cut_anywhere_is_refused(read, content, data):
    cut = data.draw(st.integers(0, len(content) - 1))
    assert ("is truncated" if cut >= 6 else "is not an .npy file") in read(content[:cut])


@seeded
@given(files(), st.lists(st.tuples(st.integers(0, 90), st.sampled_from(b"0129,()' <>fi\0\xff-")), max_size=3))
def test_a_damaged_header_is_refused_or_read_as_in_numpy(read, content, damage):
    content = bytearray(content)
    for place, byte in damage:
        content[place % len(content)] = byte
    if isinstance(ours := read(content), str):
        return
    with warnings.catch_warnings(action="ignore"):
        try:
            np.load(io.BytesIO(content))
        except Exception:  # Ours is more forgiving of white space and of a minor version.
            return
        assert_as_numpy_reads_it(ours, content)


@seeded
@given(
    st.lists(st.sampled_from([0, 1, 3, 2**31, 2**32, 2**62, 2**63, 2**64, -1]), max_size=70), st.booleans()
)
def test_no_declared_shape_overflows_or_allocates_what_is_not_there(read, shape, fortran):
    header = f"{{'descr': '<f4', 'fortran_order': {fortran}, 'shape': {(5, *shape)}}}"
    assert isinstance(read(with_header(header, b"1234")), str)


@pytest.mark.parametrize("dtype", ["complex64", "U3", "S2", "M8[s]", "longdouble", "object", "f4,i4"])
def test_other_types_are_refused(read, dtype):
    refusal = read(saved(np.zeros(2, dtype)))
    assert "holds the type" in refusal or "holds records" in refusal


def test_other_files_are_named(read):
    archive = io.BytesIO()
    np.savez(archive, x=np.zeros(2))
    assert "is an .npz archive" in read(archive.getvalue())
    assert "goes on after the end" in read(saved(np.zeros(2)) * 2)
    assert "too long" in read(b"\x93NUMPY\x02\x00\xff\xff\xff\xff")
