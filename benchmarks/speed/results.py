"""Stores a run's results, and writes its table and chart into the docs."""

import re
from dataclasses import dataclass
from pathlib import Path

import msgspec

from benchmarks.speed.chart import chart
from benchmarks.speed.frame import STOCK, TUNED, UNTUNED, Row

FORMAT = 1
DOCS = Path(__file__).parents[2] / "docs"


@dataclass(frozen=True)
class Results:
    section: str  # Names the files, and the marks in docs/speed.md.
    hardware: str
    command: str
    peer: str  # The contender that ratios are taken against.
    rows: tuple[Row, ...]
    format: int = FORMAT
    summary: str = ""  # A sentence to follow the table.


def load(path: Path) -> Results:
    if (found := msgspec.json.decode(path.read_bytes()).get("format")) != FORMAT:
        raise ValueError(f"{path} has format {found}, and this version reads format {FORMAT}")
    return msgspec.json.decode(path.read_bytes(), type=Results)


def save(results: Results, path: Path) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(results)) + b"\n")


def table(results: Results) -> str:
    """Median milliseconds, then our time over the peer's."""
    present = dict.fromkeys(name for row in results.rows for name in row.timings)
    names = sorted(present, key=lambda name: {STOCK: 0, UNTUNED: 2, TUNED: 3}.get(name, 1))
    ours = [name for name in (UNTUNED, TUNED) if name in present]
    ratios = [f"{'tuned' if name == TUNED else 'untuned'} / {results.peer}" for name in ours]
    more = dict.fromkeys(heading for row in results.rows for heading in row.more)
    lines = [["model", *names, *ratios, *more], ["---", *["---:"] * (len(names) + len(ours) + len(more))]]
    for row in results.rows:
        times = {name: timing.median_ms for name, timing in row.timings.items()}
        cells = [_milliseconds(times[name]) if name in times else "" for name in names]
        peer = times.get(results.peer)
        cells += [f"**{times[name] / peer:.2f}**" if peer and name in times else "" for name in ours]
        lines.append([f"{row.model} {row.precision}", *cells, *(row.more.get(x, "") for x in more)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _milliseconds(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def publish(results: Results, docs: Path = DOCS) -> None:
    """Replaces what stands between the section's marks in speed.md, or appends it."""
    section, page = results.section, docs / "speed.md"
    (docs / "speed").mkdir(parents=True, exist_ok=True)
    save(results, docs / "speed" / f"{section}.json")
    (docs / "speed" / f"{section}.svg").write_text(chart(results.rows, results.peer), encoding="utf-8")
    opening, closing = f"<!-- speed:{section} -->", f"<!-- /speed:{section} -->"
    block = "\n\n".join(
        [
            opening,
            f"Median milliseconds at batch 1 on {results.hardware}, from `{results.command}`.",
            f"{table(results)}\n\n{results.summary}".rstrip(),
            f"![Time relative to {results.peer}](speed/{section}.svg)",
            closing,
        ]
    )
    text = page.read_text(encoding="utf-8") if page.exists() else "# Speed\n"
    text, found = re.subn(f"{re.escape(opening)}.*?{re.escape(closing)}", lambda _: block, text, flags=re.S)
    page.write_text(text if found else f"{text}\n{block}\n", encoding="utf-8")
