"""How many elements a GPU thread can move at once."""

import math

from pipeline.hardware import Platform
from pipeline.kernels.algorithm import floats_as_stored, integers_as_stored, whole
from pipeline.kernels.workloads import Conv, View

WIDEST_ACCESS = 16  # Bytes.
SECTOR = 32  # The bytes that L2 delivers at least.
_BYTES = {"int8": 1, "float16": 2, "int32": 4, "float32": 4, "uint32": 4}


def size_of(dtype: object) -> int:
    return _BYTES[str(dtype)]


def common_lanes(most: int, *sizes: int) -> int:
    """The widest access, up to `most` elements (a power of two), that every size is a multiple of."""
    return math.gcd(most, *sizes)


def view_lanes(view: View, axis: int, extent: int, most: int) -> int:
    """The widest access along one of its axes."""
    if view.strides[axis] != 1:
        return 1
    others = (stride for number, stride in enumerate(view.strides) if number != axis)
    return common_lanes(most, extent, view.offset, *others)


def reads_in_place(conv: Conv, platform: Platform) -> bool:
    """Whether the GPU's convolutions can read these operands: parts must allow the widest access."""
    dtype = conv.inputs[1].dtype
    copied = whole(conv)
    assert isinstance(copied, Conv)
    if not floats_as_stored(copied, platform) and not integers_as_stored(copied, platform):
        return False
    converts = conv.channels_first_input or conv.quantizes
    if not converts and any(image.dtype != dtype for image in conv.images):
        return False
    parts = [x.part for x in conv.images if x.part] + [x.part for x in conv.epilogue.operands if x.part]
    sizes = [size for part in parts for size in (part.start, part.count, part.total)]
    lanes = WIDEST_ACCESS // size_of(dtype)
    return not parts or (conv.groups == 1 and common_lanes(lanes, *sizes) == lanes)
