"""What jetship's own kernels compute, as data.

A graph holds each as a node of the type Kernel in the domain "jetship". The node's inputs are the
workload's own, then its epilogue's operands, and it has one output. To a kernel every tensor is flat,
so the node's declared shapes may be any with the right number of elements.
"""

import math
from typing import Literal

import msgspec

DOMAIN = "jetship"
OP_TYPE = "Kernel"


class View(msgspec.Struct, frozen=True):
    """Where each element of an operand lies in a flat tensor.

    The axes are [image, y, x, channel] of an image, [outer, inner, row, column] of matrices, or a box's.
    """

    strides: tuple[int, ...]
    elements: int  # In the whole tensor.
    offset: int = 0


class Part(msgspec.Struct, frozen=True, omit_defaults=True):
    """`count` neighbouring channels of a channels-last tensor that has `total`."""

    start: int
    count: int
    total: int
    repeats: tuple[int, int] = (1, 1)  # Of each row and column of pixels: nearest upsampling.


class Operand(msgspec.Struct, frozen=True, omit_defaults=True):
    """An input or the output of a workload. With no view or part, it is a whole tensor in C order."""

    dtype: str
    view: View | None = None
    part: Part | None = None


class Step(msgspec.Struct, frozen=True, omit_defaults=True):
    """One elementwise ONNX operator. An argument is a constant, or the number of a value.

    Value 0 is the workload's own result; the operands follow, then each step's result.
    """

    op: str
    values: tuple[int, ...]
    constants: tuple[float, ...] = ()


# Operator -> its constants. "Constant" takes no value, and turns its constant into one.
STEP_OPS: dict[str, tuple[str, ...]] = {
    "Constant": ("value",),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "PRelu"), ()),
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Erf", "HardSwish"), ()),
    "Clip": ("min", "max"),
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Quantize": (),  # To int8's whole numbers, from a value, the scale's inverse and the zero point.
    "Dequantize": (),  # From a whole number, the scale and the zero point.
}


class EpilogueOperand(msgspec.Struct, frozen=True, omit_defaults=True):
    """A tensor that an epilogue reads: one element in all, for each column (channel), or for each output."""

    per: Literal["tensor", "column", "element"]
    dtype: str
    part: Part | None = None

    def elements(self, columns: int, outputs: int) -> int:
        if self.part:
            return outputs // columns * self.part.total
        return {"tensor": 1, "column": columns, "element": outputs}[self.per]


class Epilogue(msgspec.Struct, frozen=True, omit_defaults=True):
    """Elementwise work done in fp32 on each result before it is stored. The last step is stored."""

    operands: tuple[EpilogueOperand, ...] = ()
    steps: tuple[Step, ...] = ()


class Window(msgspec.Struct, frozen=True):
    """A sliding window over `batch` images. Pairs are (height, width)."""

    batch: int
    size: tuple[int, int]
    kernel: tuple[int, int] = (1, 1)
    strides: tuple[int, int] = (1, 1)
    dilations: tuple[int, int] = (1, 1)
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)  # Top, left, bottom, right.

    @property
    def output(self) -> tuple[int, int]:
        height, width = (
            (self.size[i] + self.pads[i] + self.pads[i + 2] - self.dilations[i] * (self.kernel[i] - 1) - 1)
            // self.strides[i]
            + 1
            for i in (0, 1)
        )
        return height, width

    @property
    def positions(self) -> int:
        return self.batch * math.prod(self.output)

    @property
    def pixels(self) -> int:
        return self.batch * math.prod(self.size)

    @property
    def pointwise(self) -> bool:
        return self == Window(self.batch, self.size)

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    def channels_first(self, channels: int) -> View:
        """The images under the window, stored as NCHW."""
        pixels = math.prod(self.size)
        return View((channels * pixels, self.size[1], 1, pixels), self.batch * channels * pixels)


class Base(msgspec.Struct, frozen=True, tag=True, kw_only=True):
    inputs: tuple[Operand, ...]
    output: Operand
    accumulator: str = "float32"
    epilogue: Epilogue = Epilogue()

    @property
    def flops(self) -> int:
        return 0


class Conv(Base, frozen=True):
    """Inputs: an image and weights. A dense layer is a 1x1 window on (rows, 1).

    The weights are [filters, channels / groups, kh, kw] until an algorithm packs them. Where the image is
    joined from parts of several tensors, the others come last. An integer one multiplies int8 by int8, and
    has a third input: the zero point, which is taken from every pixel. One that `quantizes` has three fp32
    there: a factor for every pixel, and the lowest and highest whole number that the product is rounded to.
    """

    window: Window
    channels: int
    filters: int
    groups: int = 1
    tf32: bool = False  # Its fp32 factors may be rounded to 11 bits.
    quantizes: bool = False

    @property
    def is_integer(self) -> bool:
        return self.accumulator == "int32"

    @property
    def factors(self) -> tuple[Operand, ...]:
        """The weights, and any third input."""
        return self.inputs[1 : 2 + (self.is_integer or self.quantizes)]

    @property
    def images(self) -> tuple[Operand, ...]:
        return self.inputs[0], *self.inputs[1 + len(self.factors) :]

    @property
    def parts(self) -> tuple[Part, ...]:
        return tuple(image.part or Part(0, self.channels, self.channels) for image in self.images)

    @property
    def channels_first_input(self) -> bool:
        return self.inputs[0].view == self.window.channels_first(self.channels)

    @property
    def flops(self) -> int:
        return 2 * self.window.positions * self.window.taps * self.filters * self.channels // self.groups


class Depthwise(Base, frozen=True):
    """Inputs: an image, and weights that are [channels, 1, kh, kw] until an algorithm packs them.

    An int8 image's zero point follows. fp32 holds the sums of so few whole numbers exactly.
    """

    window: Window
    channels: int

    @property
    def flops(self) -> int:
        return 2 * self.window.positions * self.window.taps * self.channels


class Pool(Base, frozen=True):
    """Input: an image. A global pool is a window as large as the image."""

    window: Window
    channels: int
    mode: Literal["max", "average", "average_with_padding"]


class BatchMatMul(Base, frozen=True):
    """Inputs: left [*batch, rows, depth], right [*batch, depth, columns]; both are activations.

    Views let transposes and slices around it cost nothing. Operands "per element" lie as the output.
    """

    batch: tuple[int, int]
    rows: int
    columns: int
    depth: int

    @property
    def views(self) -> tuple[View, View, View]:
        """Of the left, the right and the output. Each has one."""
        left, right, output = (operand.view for operand in (*self.inputs, self.output))
        assert left and right and output
        return left, right, output

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.batch) * self.rows * self.columns * self.depth


class LayerNorm(Base, frozen=True):
    """Input: [rows, columns]. Each row is normalised; scale and bias are steps of the epilogue."""

    rows: int
    columns: int
    epsilon: float


class Softmax(Base, frozen=True):
    """Inputs: [rows, columns], and with `mask_rows` a mask [mask_rows, columns].

    The result is softmax(input * scale + mask[row // mask_repeat % mask_rows]) along each row.
    """

    rows: int
    columns: int
    scale: float = 1.0
    mask_rows: int = 0
    mask_repeat: int = 1


class Largest(Base, frozen=True):
    """Input: [rows, columns]. The result is [rows, 2]: a row's largest value, and the first place with it."""

    rows: int
    columns: int


class Attention(Base, frozen=True):
    """Inputs: queries [*batch, rows, depth], keys [*batch, depth, keys], values [*batch, keys, columns].

    The operands of `scoring` follow, and with `mask_rows` a mask. The result is that of its three `stages`.
    """

    batch: tuple[int, int]
    rows: int
    keys: int
    depth: int
    columns: int
    scale: float = 1.0
    mask_rows: int = 0
    mask_repeat: int = 1
    scoring: Epilogue = Epilogue()  # Of the first product.

    @property
    def stages(self) -> tuple[BatchMatMul, Softmax, BatchMatMul]:
        (queries, keys, values), mask = self.inputs[:3], self.inputs[3 + len(self.scoring.operands) :]
        shape, plain = (*self.batch, self.rows, self.keys), Operand("float32")
        outer, inner, row, key = (math.prod(shape[i + 1 :]) * (shape[i] > 1) for i in range(4))
        scores = Operand("float32", View((outer, inner, row, key), math.prod(shape)))
        masking = self.scale, self.mask_rows, self.mask_repeat
        return (
            BatchMatMul(
                *(self.batch, self.rows, self.keys, self.depth),
                inputs=(queries, keys),
                output=scores,
                epilogue=self.scoring,
            ),
            Softmax(math.prod(shape[:3]), self.keys, *masking, inputs=(plain, *mask), output=plain),
            BatchMatMul(
                *(self.batch, self.rows, self.columns, self.keys),
                inputs=(scores, values),
                output=self.output,
                epilogue=self.epilogue,
            ),
        )

    @property
    def flops(self) -> int:
        return sum(stage.flops for stage in self.stages)


class Frame(Base, frozen=True):
    """Inputs: `batch` frames of uint8, and a table of taps for the result's rows and one for its columns.

    The result is [batch, *size, colours] of pixel values. Pairs are (height, width).
    """

    batch: int
    source: tuple[int, int]
    format: str
    size: tuple[int, int]
    colours: str  # rgb, bgr or gray
    taps: tuple[int, int]
    antialiased: bool  # Rounds as Pillow does. Otherwise as OpenCV.
    pad: int


class Box(msgspec.Struct, frozen=True, omit_defaults=True):
    """Elements that go from one input to the output, through some STEP_OPS that take no constants."""

    shape: tuple[int, ...]
    source: View
    target: View
    functions: tuple[str, ...] = ()


class Copy(Base, frozen=True):
    """Inputs: one for each box. Together the boxes fill the output."""

    boxes: tuple[Box, ...]


Windowed = Conv | Depthwise | Pool  # These can read and write int8.
Workload = Conv | Depthwise | Pool | BatchMatMul | LayerNorm | Softmax | Largest | Attention | Frame | Copy


def encode(workload: Workload) -> str:
    return msgspec.json.encode(workload).decode()


def decode(text: str | bytes) -> Workload:
    workload: Workload = msgspec.json.decode(text, type=Workload)
    return workload
