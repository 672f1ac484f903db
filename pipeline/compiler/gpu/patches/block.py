"""One block's tile: where its rows lie in the patch, and in the output."""

from tvm import tirx

from pipeline.compiler.emit import Buffer, Emitter, Expr, all_of, integer, real
from pipeline.compiler.gpu.calls import below, split
from pipeline.kernels.gpu.patches.cost import traffic
from pipeline.kernels.gpu.patches.plan import Plan


class Block:
    zero: Expr = None  # An int8 image's zero point.
    grid: tuple[Expr, ...] = ()  # Of a convolution that quantizes.

    def __init__(self, code: Emitter, plan: Plan, number: Expr, thread: Expr) -> None:
        self.code, self.plan, self.thread = code, plan, thread
        layout, tiling = plan.layout, plan.tiling
        sharing_pixels, sharing_filters = traffic(plan)
        if sharing_pixels <= sharing_filters:
            tile, column = split(code, number, plan.column_tiles)
        else:
            column, tile = split(code, number, plan.pixel_tiles)
        _, self.image, y, x = split(code, tile, *plan.tiles)
        self.y, self.x = y * tiling.height, x * tiling.width * layout.outputs
        self.column = column * tiling.columns
        # Dynamic shared arrays of one name must have one type in all the kernels of a module.
        dtype, elements = layout.dtype, plan.shared_bytes // layout.element_bytes
        self.shared = code.allocate(f"tiles_{dtype}", elements, dtype, "shared.dyn")

    def sums(self, count: int) -> Buffer:
        return self.code.filled("sums", count, real(0) if self.zero is None else integer(0))

    def origin(self, row: Expr, rows: int = 1) -> Expr:
        """Where the first run of so many rows lies in the patch. Spare ones repeat the last."""
        plan, tiling = self.plan, self.plan.tiling
        if plan.rows > tiling.height * tiling.width:
            row = tirx.Min(row, integer(tiling.height * tiling.width - rows))
        y, x = self._in_tile(row)
        return y * plan.line + x * plan.position

    def run_offset(self, chunk: Expr, kernel_row: Expr, row_run: int) -> Expr:
        """From a row's origin."""
        plan, layout = self.plan, self.plan.layout
        (lines, columns), dilations = plan.axes, layout.window.dilations
        reach = kernel_row * dilations[0]
        parts = (
            divmod(reach, lines.phases) if isinstance(reach, int) else split(self.code, reach, lines.phases)
        )
        if layout.folded:
            return lines.slot(*parts) * plan.line + row_run * layout.run
        column = columns.slot(*divmod(row_run * dilations[1], columns.phases))
        return lines.slot(*parts) * plan.line + chunk * layout.run + column * plan.pixel

    def run_weights(self, chunk: Expr, kernel_row: Expr, row_run: int) -> Expr:
        """Where a run's weights start in a stage, for the first point."""
        plan, layout = self.plan, self.plan.layout
        number = chunk * layout.chunk_runs + kernel_row * layout.row_runs + row_run
        return number * (layout.run * plan.tiling.columns) + plan.patch_elements

    def position(self, row: Expr, neighbour: int = 0) -> tuple[Expr, Expr]:
        """A row's number among all the outputs' pixels, and whether there is such a pixel."""
        plan, tiling, layout = self.plan, self.plan.tiling, self.plan.layout
        (height, width), (y, x) = layout.window.output, self._in_tile(row)
        y, x = self.y + y, self.x + x * layout.outputs + neighbour
        exists = all_of(
            below(row, tiling.height * tiling.width, plan.rows),
            below(y, height, plan.tiles[1] * tiling.height),
            below(x, width, plan.tiles[2] * tiling.width * layout.outputs),
        )
        return self.code.let("position", (self.image * height + y) * width + x), exists

    def has_column(self, column: Expr, columns: int) -> Expr:
        return below(column, columns, self.plan.column_tiles * self.plan.tiling.columns)

    def _in_tile(self, row: Expr) -> list[Expr]:
        tiling = self.plan.tiling
        return [0, row] if tiling.height == 1 else split(self.code, row, tiling.width)
