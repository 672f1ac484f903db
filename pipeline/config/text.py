"""The bytes of a targets.yaml as text, however an editor saved them."""

import codecs
import re
from pathlib import Path

from pipeline.config.target_strings import Warn
from pipeline.errors import InputError

MAX_BYTES = 1 << 20
# UTF-32's marks come first, since one of them begins with UTF-16's.
MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
INVISIBLE = "\N{ZERO WIDTH NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\N{WORD JOINER}"
WIDE_SPACES = "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"


def read_text(path: Path, warn: Warn) -> str:
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except FileNotFoundError:
        near = [n for n in (path.with_suffix(".yml"), path.with_name(f"{path.name}.txt")) if n.is_file()]
        cure = (
            f"Did you mean --file {near[0]}?" if near else "Run `jetship init` to write one, or give --file."
        )
        raise InputError("no-targets-file", f"There is no {path}.", cure) from None
    except OSError as error:
        message = f"{path} cannot be read: {error.strerror}."
        raise InputError("no-targets-file", message, "Give a readable targets.yaml as --file.") from None
    if len(data) > MAX_BYTES:
        message = f"{path} is over the limit of {MAX_BYTES:,} bytes."
        raise InputError("targets-too-large", message, "Is this the right file? Split a large one up.")
    return tidy(_decode(data, path, warn))


def _decode(data: bytes, path: Path, warn: Warn) -> str:
    encoding = next((name for mark, name in MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and data[:2].count(0) == 1:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8" or b"\0" in data.rstrip(b"\0"):
            raise InputError("bad-yaml", f"{path} is not a text file.", "Save it as UTF-8 text.") from None
    text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    if not all(line.partition("#")[0].isascii() for line in text.splitlines()):
        warn(f"{path} is not UTF-8, and was read as Windows-1252. Save it as UTF-8.")
    return text


def tidy(text: str) -> str:
    """Undo what editors and web pages add. Line numbers stay as they are."""
    text = text.translate({**dict.fromkeys(map(ord, INVISIBLE)), **dict.fromkeys(map(ord, WIDE_SPACES), " ")})
    text = re.sub(r"\r\r\n|\r\n?", "\n", text).rstrip("\0\x1a")
    text = re.sub(r"(?m)^```\w*[ \t]*$", "", text)  # Copied from Markdown with its fence.
    lines = ["" if line.isspace() else line.rstrip("\t ") for line in text.split("\n")]
    lines = [
        line.lstrip() if line.startswith("\t") and line.lstrip().startswith("#") else line for line in lines
    ]
    # Tabs alone leave no doubt about the nesting. Mixed with spaces they do, and YAML refuses them.
    if not any(line.startswith(" ") and not line.lstrip().startswith("#") for line in lines):
        lines = [re.sub(r"^\t+", lambda tabs: "  " * len(tabs[0]), line) for line in lines]
    return "\n".join(lines)
