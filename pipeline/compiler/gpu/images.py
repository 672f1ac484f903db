"""A convolution's image, read where its parts lie."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.compiler.emit import Buffer, Emitter, Expr, all_of
from pipeline.compiler.gpu.calls import natural, split
from pipeline.kernels.workloads import Conv, Part


@dataclass(frozen=True)
class Piece:
    conv: Conv
    buffer: Buffer
    part: Part
    first: int  # Of its channels, in the whole image.

    def index(self, code: Emitter, pixel: Expr, channel: Expr) -> Expr:
        """Both count through the whole image. The pixel may lie outside it, if it is never read."""
        part, (height, width) = self.part, self.conv.window.size
        if self.conv.channels_first_input:
            image = split(code, natural(pixel), height * width)[0] if self.conv.window.batch > 1 else 0
            return (image * (part.total - 1) + channel) * height * width + pixel
        if part.repeats != (1, 1):
            y, _, x, _ = split(
                code, natural(pixel), part.repeats[0], width // part.repeats[1], part.repeats[1]
            )
            pixel = y * (width // part.repeats[1]) + x
        return pixel * part.total + channel + (part.start - self.first)


def declare_inputs(code: Emitter, conv: Conv, weight_elements: int) -> tuple[list[Piece], list[Buffer]]:
    """The image's pieces, then `conv.factors`. int8 weights come in words."""
    pieces, first = [], 0
    for number, (image, part) in enumerate(zip(conv.images, conv.parts, strict=True)):
        elements = conv.window.pixels // math.prod(part.repeats) * part.total
        pieces.append(Piece(conv, code.parameter(f"image{number}", elements, image.dtype), part, first))
        first += part.count
        if number == 0 and conv.is_integer:
            factors = [code.parameter("weights", weight_elements, "int32"), code.parameter("zero", 1, "int8")]
        elif number == 0:
            factors = [code.parameter("weights", weight_elements, conv.inputs[1].dtype)]
            factors += [code.parameter("grid", 3, "float32")] if conv.quantizes else []
    return pieces, factors


def holding(code: Emitter, pieces: list[Piece], channel: Expr) -> Iterator[Piece]:
    """Yields each, inside a branch that is taken if it has the channel. The last takes any beyond."""
    for piece in pieces:
        above = True if piece is pieces[0] else channel >= piece.first
        under = True if piece is pieces[-1] else channel < piece.first + piece.part.count
        with code.when(all_of(above, under)):
            yield piece
