"""Rewrites the catalogue in docs/errors.md: `python -m pipeline.catalogue.manual docs/errors.md`."""

import sys
import textwrap
from pathlib import Path

from pipeline.catalogue.entries import SECTIONS
from pipeline.catalogue.entry import Entry

MARK = "<!-- The rest is written by `python -m pipeline.catalogue.manual docs/errors.md`. -->\n"
_WIDTH = 110


def with_current_catalogue(page: str) -> str:
    sections = (f"\n## {title}\n" + "".join(map(_entry, entries)) for title, entries in SECTIONS.items())
    return page.partition(MARK)[0] + MARK + "".join(sections)


def _entry(entry: Entry) -> str:
    seen = f"```text\n{entry.looks_like}\n```\n\n" if entry.signs else ""
    cause, cure = (
        textwrap.fill(text, _WIDTH, break_on_hyphens=False)
        for text in (entry.cause, f"**Cure.** {entry.cure}")
    )
    return f"\n### {entry.code}\n\n{seen}{cause}\n\n{cure}\n"


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_text(with_current_catalogue(file.read_text()))
