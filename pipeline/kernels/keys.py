"""The keys of tuning records, which users commit.

A key spells its workload out, and leaves out what has its usual value. So a new field, given a usual
value here, changes no key. To change one, raise the version and keep the old form for lookup.py.
"""

from collections.abc import Iterable

from pipeline.kernels import workloads
from pipeline.kernels.workloads import Epilogue, Operand, Part, View, Window, Workload

VERSION = 2  # Version 1 is in first_keys.py.


def tuning_key(workload: Workload) -> str:
    """Such as "v2 pool mode=max size=7x7 kernel=7x7 channels=512 in=float16 out=float16"."""
    words = [
        *_sizes(workload),
        f"in={','.join(map(_operand, workload.inputs))}",
        f"out={_operand(workload.output)}",
        _unless("float32", "accumulator", workload.accumulator),
        *_epilogue(workload.epilogue),
    ]
    return " ".join(filter(None, (f"v{VERSION}", *words)))


def _sizes(workload: Workload) -> list[str]:
    match workload:
        case workloads.Conv(window, channels, filters, groups):
            sizes = f"channels={channels} filters={filters}"
            flags = "tf32" * workload.tf32, "quantizes" * workload.quantizes
            return ["conv", *_window(window), sizes, _unless(1, "groups", groups), *flags]
        case workloads.Depthwise(window, channels):
            return ["depthwise", *_window(window), f"channels={channels}"]
        case workloads.Pool(window, channels, mode):
            return [f"pool mode={mode}", *_window(window), f"channels={channels}"]
        case workloads.BatchMatMul(batch, rows, columns, depth):
            return [f"matmul batch={_by(batch)} rows={rows} columns={columns} depth={depth}"]
        case workloads.LayerNorm(rows, columns, epsilon):
            return [f"layer-norm rows={rows} columns={columns} epsilon={_number(epsilon)}"]
        case workloads.Softmax(rows, columns, scale, mask_rows, mask_repeat):
            return [
                f"softmax rows={rows} columns={columns}",
                _unless("1", "scale", _number(scale)),
                _unless("0x1", "mask", _by((mask_rows, mask_repeat))),
            ]
        case workloads.Largest(rows, columns):
            return [f"largest rows={rows} columns={columns}"]
        case workloads.Attention(batch, rows, keys, depth, columns, scale, mask_rows, mask_repeat, scoring):
            return [
                f"attention batch={_by(batch)} rows={rows} keys={keys} depth={depth} columns={columns}",
                *(f"scoring-{word}" for word in _epilogue(scoring) if word),
                _unless("1", "scale", _number(scale)),
                _unless("0x1", "mask", _by((mask_rows, mask_repeat))),
            ]
        case workloads.Frame(batch, source, format, size, colours, taps, antialiased, pad):
            return [
                f"frame {format}={_by(source)} {colours}={_by(size)} taps={_by(taps)} pad={pad}",
                _unless(1, "batch", batch),
                _unless(False, "antialiased", antialiased),
            ]
        case workloads.Copy(boxes):
            return [
                "copy",
                *(_by(x.shape) + _view(x.source) + ",".join(x.functions) + _view(x.target) for x in boxes),
            ]


def _window(window: Window) -> list[str]:
    return [
        _unless(1, "batch", window.batch),
        f"size={_by(window.size)}",
        _unless("1x1", "kernel", _by(window.kernel)),
        _unless("1x1", "strides", _by(window.strides)),
        _unless("1x1", "dilations", _by(window.dilations)),
        _unless("0x0x0x0", "pads", _by(window.pads)),
    ]


def _operand(operand: Operand) -> str:
    return operand.dtype + _view(operand.view) + _part(operand.part)


def _view(view: View | None) -> str:
    return f"[{_by(view.strides)}+{view.offset}/{view.elements}]" if view else ""


def _part(part: Part | None) -> str:
    if part is None:
        return ""
    repeats = "" if part.repeats == (1, 1) else f"*{_by(part.repeats)}"
    return f"[{part.start}:{part.start + part.count}/{part.total}]{repeats}"


def _epilogue(epilogue: Epilogue) -> list[str]:
    operands = ",".join(
        f"{operand.dtype}{_part(operand.part)}/{operand.per}" for operand in epilogue.operands
    )
    steps = ",".join(
        f"{step.op}({','.join([*(f'%{number}' for number in step.values), *map(_number, step.constants)])})"
        for step in epilogue.steps
    )
    return [_unless("", "operands", operands), _unless("", "epilogue", steps)]


def _unless(usual: object, name: str, value: object) -> str:
    return "" if value == usual else f"{name}={value}"


def _by(sizes: Iterable[int]) -> str:
    return "x".join(map(str, sizes))


def _number(value: float) -> str:
    return f"{value:.9g}"  # Enough digits for any fp32.
