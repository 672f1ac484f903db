"""A bar chart, in SVG, of each contender's time over the peer's."""

from collections.abc import Sequence
from html import escape

from benchmarks.speed.frame import STOCK, TUNED, UNTUNED, Row

_COLOURS = {STOCK: "#d9a066", UNTUNED: "#5b9bd5", TUNED: "#1f5fa8"}
_PEER_COLOUR = "#9aa0a6"
_WIDTH, _LEFT, _UNIT, _LINE = 720, 270, 160, 18  # In pixels. The peer's bar is one unit long.
_LONGEST = 2.25  # Longer bars are cut off, with a gap to show it.


def chart(rows: Sequence[Row], peer: str) -> str:
    parts = [_text(12, 22, f"Time relative to {peer} (shorter is faster)", 'font-weight="bold"')]
    y = 40
    for row in (row for row in rows if peer in row.timings):
        parts.append(_text(12, y + 12, f"{row.model} {row.precision}", 'font-weight="bold"'))
        for name, timing in row.timings.items():
            parts += _bar(y, name, timing.median_ms / row.timings[peer].median_ms)
            y += _LINE
        y += _LINE // 2
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}" '
            f'viewBox="0 0 {_WIDTH} {y}" font-family="sans-serif" font-size="12">',
            f'<rect width="{_WIDTH}" height="{y}" fill="white"/>',
            f'<path d="M{_LEFT + _UNIT} 34V{y - 6}" stroke="#ccc" stroke-dasharray="3"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _bar(y: int, name: str, ratio: float) -> list[str]:
    length, colour = round(min(ratio, _LONGEST) * _UNIT), _COLOURS.get(name, _PEER_COLOUR)
    parts = [
        _text(_LEFT - 8, y + 12, name, 'text-anchor="end"'),
        f'<rect x="{_LEFT}" y="{y + 1}" width="{length}" height="14" fill="{colour}"/>',
        _text(_LEFT + length + 6, y + 12, f"{ratio:.2f}" if ratio < 10 else f"{ratio:.0f}"),
    ]
    if ratio > _LONGEST:
        parts.append(f'<path d="M{_LEFT + length - 24} {y + 17}l8 -18" stroke="white" stroke-width="5"/>')
    return parts


def _text(x: int, y: int, text: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(text)}</text>'
