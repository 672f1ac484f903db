"""The bundle that --bundle names: a file, or a reference in a registry."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pipeline.bundle.read import Bundle, open_bundle
from pipeline.config.types import Target
from pipeline.errors import UsageError
from pipeline.invocation import typed_path
from pipeline.oci.reference import SCHEME, default_tag, parse_reference
from pipeline.progress import Reporter


@contextmanager
def given_bundle(
    name: str | os.PathLike[str] | None, targets: list[Target], reporter: Reporter
) -> Iterator[Bundle | None]:
    """One that was pulled lasts until the block ends."""
    if name == "":
        raise UsageError("usage", "--bundle is empty.", "Give it the file that `build --out` wrote.")
    if not (isinstance(name, str) and name.startswith(SCHEME)):
        yield None if name is None else open_bundle(typed_path(name))
        return
    from pipeline.oci.pull import pull

    reference = parse_reference("--bundle", name)
    if not (reference.tag or reference.digest):
        tags = [default_tag(model.name, target.name) for target in targets for model in target.models]
        if len(tags) != 1:
            cure = "End it in :TAG or @sha256:DIGEST, or choose one target and one model."
            raise UsageError("usage", f"{reference} does not say which release.", cure)
        reference = replace(reference, tag=tags[0])
    with tempfile.TemporaryDirectory(prefix="jetship-pull-") as scratch:
        yield pull(reference, Path(scratch), reporter)
