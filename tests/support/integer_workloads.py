"""Awkward cases of the kernels that read or write int8."""

from pipeline.kernels.workloads import (
    Conv,
    Depthwise,
    Epilogue,
    EpilogueOperand,
    Operand,
    Part,
    Pool,
    Step,
    Window,
)

BYTES, FLOATS = Operand("int8"), Operand("float32")
SAME = Window(2, (9, 14), (3, 3), pads=(1,) * 4)
STRIDED = Window(1, (13, 10), (3, 3), (2, 2), pads=(1, 0, 1, 1))
DILATED = Window(1, (9, 14), (2, 3), (1, 2), (3, 2), (2, 1, 0, 3))


def requantizing(unit, skip=None):
    """Sums of about `unit`, scaled, with a SiLU and an int8 residual, into int8."""
    column, number, zero = (
        EpilogueOperand(*x) for x in (("column", "float32"), ("tensor", "float32"), ("tensor", "int8"))
    )
    steps = (
        *(Step("Constant", (), (1 / unit,)), Step("Mul", (0, 5)), Step("Mul", (6, 1))),
        *(Step("Sigmoid", (7,)), Step("Mul", (7, 8))),
        *(Step("Constant", (), (0.01,)), Step("Dequantize", (2, 10, 4)), Step("Add", (9, 11))),
        *(Step("Constant", (), (40.0,)), Step("Add", (13, 3)), Step("Quantize", (12, 14, 4))),
    )
    return Epilogue((column, EpilogueOperand("element", "int8", skip), number, zero), steps)


def conv(window, channels, filters, *parts, output=FLOATS, view=None, **more):
    first, *others = [Operand("int8", part=part) for part in parts] or [Operand("int8", view)]
    inputs = first, BYTES, BYTES, *others
    return Conv(window, channels, filters, inputs=inputs, output=output, accumulator="int32", **more)


def first_layer(view, **more):
    return Conv(STRIDED, 3, 24, inputs=(Operand("float32", view), FLOATS, FLOATS), quantizes=True, **more)


def common_cases():
    """With no epilogue, the sums must be exact."""
    return {
        "conv-3x3": conv(SAME, 32, 72),
        "conv-strided": conv(STRIDED, 16, 19),
        "conv-dilated": conv(DILATED, 48, 32),
        "conv-deep": conv(Window(1, (3, 5), (3, 3), pads=(1,) * 4), 528, 16),
        "conv-requantized": conv(SAME, 64, 64, output=BYTES, epilogue=requantizing(2e5)),
        "conv-requantized-odd": conv(Window(1, (7, 9)), 80, 21, output=BYTES, epilogue=requantizing(1e5)),
        "dense-one-row": conv(Window(1, (1, 1)), 144, 77),
        "float-conv-to-int8": Conv(
            STRIDED, 3, 24, inputs=(FLOATS, FLOATS), output=BYTES, epilogue=requantizing(1)
        ),
        "depthwise": Depthwise(SAME, 19, inputs=(BYTES,) * 3, output=FLOATS),
        "depthwise-requantized": Depthwise(
            STRIDED, 40, inputs=(BYTES, FLOATS, BYTES), output=BYTES, epilogue=requantizing(100)
        ),
        "max-pool": Pool(STRIDED, 24, "max", inputs=(BYTES,), output=BYTES),
        "global-pool": Pool(
            Window(2, (7, 11), (7, 11)),
            70,
            "average",
            inputs=(BYTES,),
            output=BYTES,
            epilogue=requantizing(10),
        ),
    }


def cpu_cases():
    stem = Window(2, (21, 19), (7, 7), (2, 2), pads=(3,) * 4)
    return common_cases() | {
        "conv-odd-channels": conv(STRIDED, 5, 19),
        "conv-grouped": conv(SAME, 18, 21, groups=3),
        "conv-stem": conv(stem, 3, 20, view=stem.channels_first(3)),
    }


def gpu_cases():
    joined = Part(16, 48, 64, (3, 2)), Part(0, 16, 16), Part(16, 32, 48)
    skip = requantizing(2e5, Part(16, 32, 64))
    return common_cases() | {
        "conv-joined": conv(SAME, 96, 32, *joined, output=BYTES, epilogue=skip),
        "conv-joined-pointwise": conv(Window(2, (9, 14)), 96, 40, *joined),
        "conv-quantizing": first_layer(STRIDED.channels_first(3), output=FLOATS),
        "conv-quantizing-pixels": first_layer(None, output=BYTES, epilogue=requantizing(60)),
    }
