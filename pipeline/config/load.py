"""targets.yaml, read into a Project."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline.config.document import parse_document
from pipeline.config.field import Field
from pipeline.config.hosts import parse_host
from pipeline.config.models import check_precision_keys, read_model, read_precision
from pipeline.config.platforms import PLATFORM_KEYS, STRING_KEYS, Resolved, resolve
from pipeline.config.problem import BadValueError, suggest
from pipeline.config.spellings import read_count
from pipeline.config.target_strings import Warn
from pipeline.config.text import read_text
from pipeline.config.tidy import plain_characters
from pipeline.config.types import Host, Mender, Model, Project, Target

COMMAND_KEYS = ("after_activate", "health_check")
COUNT_KEYS = {"keep": 1000, "smoke_timeout": 86400, "hook_timeout": 86400}  # Each with its largest value.
DEPLOY_KEYS = ("hosts", "root", "models", "ssh_config", *COMMAND_KEYS, *COUNT_KEYS, "trusted_keys", "mender")
TARGET_KEYS = (*PLATFORM_KEYS, *DEPLOY_KEYS, "precision")


def load_project(path: Path | str) -> Project:
    file = Path(path)
    warnings: list[str] = []
    top = Field(parse_document(read_text(file, warnings.append), file), file)
    sections = top.keys(("models", "targets"), "targets:")
    entries = _section(top, sections, "models")
    models = {name: read_model(name, field) for name, field in entries.items()}
    targets = {
        name: _target(name, field, models, warnings.append)
        for name, field in _section(top, sections, "targets").items()
    }
    every = [*models.values(), *(model for target in targets.values() for model in target.models)]
    for name, field in entries.items():
        check_precision_keys(field, {each.precision for each in every if each.name == name}, warnings.append)
    return Project(file.absolute(), targets, tuple(warnings))


def _section(top: Field, sections: dict[str, Field], key: str) -> dict[str, Field]:
    entries = sections[key].named("NAME:") if key in sections else {}
    if not entries:
        cure = f"Add `{key}:` with one entry or more. `jetship init --stdout` prints an example."
        raise sections.get(key, top).error(f"The file has no {key}.", cure, "missing-key")
    return entries


def _target(name: str, field: Field, models: Mapping[str, Model], warn: Warn) -> Target:
    if name in TARGET_KEYS and not isinstance(field.node.value, dict):
        raise field.error(f"{name} stands where a target's name should.", "Indent it under its target.")
    keys = field.keys(TARGET_KEYS, "board: jetson-nano")
    resolved = _platform(field, keys, warn)
    optional: dict[str, Any] = {key: _command(keys[key]) for key in COMMAND_KEYS if key in keys}
    if "hosts" in keys:
        optional["hosts"] = _hosts(keys["hosts"], warn)
    if "root" in keys:
        optional["root"] = _root(keys["root"])
    if "ssh_config" in keys:
        optional["ssh_config"] = keys["ssh_config"].file_path()
    if "trusted_keys" in keys:
        optional["trusted_keys"] = _trusted_keys(keys["trusted_keys"])
    if "mender" in keys:
        optional["mender"] = _mender(keys["mender"])
    for key in COUNT_KEYS.keys() & keys:
        with keys[key].blamed():
            optional[key] = read_count(key, keys[key].text(), 1, COUNT_KEYS[key])
    optional["tuning_records"] = field.file.absolute().with_name("tuning.json")
    chosen = _chosen_models(keys["models"], models) if "models" in keys else tuple(models.values())
    if "precision" in keys:
        chosen = _with_precision(keys["precision"], chosen)
    return Target(name, resolved.platform, chosen, board=resolved.board, jetpack=resolved.jetpack, **optional)


def _with_precision(field: Field, models: tuple[Model, ...]) -> tuple[Model, ...]:
    """One precision for all of a target's models, or one under each of some models' names."""
    if not isinstance(field.node.value, dict):
        return tuple(replace(model, precision=read_precision(field)) for model in models)
    by_name = {model.name.lower(): model for model in models}
    for name, entry in field.entries("MODEL: fp16").items():
        if name.lower() not in by_name:
            cure = suggest(name, [model.name for model in models])
            raise entry.error(f"This target has no model {name[:80]!r}.", cure, "unknown-model")
        by_name[name.lower()] = replace(by_name[name.lower()], precision=read_precision(entry))
    return tuple(by_name.values())


def _platform(field: Field, keys: dict[str, Field], warn: Warn) -> Resolved:
    values = {key: _platform_value(key, entry) for key, entry in keys.items() if key in PLATFORM_KEYS}
    try:
        return resolve(values, lambda message: warn(f"{field.place}: {message}"))
    except BadValueError as error:
        raise keys.get(error.key, field).error(error.message, error.cure, error.code) from None


def _platform_value(key: str, field: Field) -> Any:
    if key == "mattr" or (key not in (*PLATFORM_KEYS, "host", "kind") and isinstance(field.node.value, list)):
        return [word for word, _ in field.words()]
    if key in (*STRING_KEYS, "host") and isinstance(field.node.value, dict):
        return {name: _platform_value(name, entry) for name, entry in field.entries("kind: cuda").items()}
    return field.text()


def _command(field: Field) -> str:
    if isinstance(field.node.value, list):  # As `[ -d /tmp ]` is, to YAML.
        raise field.error(
            "This takes one command, not a list.", "Put 'quotes' round it; join commands with &&."
        )
    return field.verbatim()


def _hosts(field: Field, warn: Warn) -> tuple[Host, ...]:
    hosts: dict[object, Host] = {}
    for word, item in field.words():
        with item.blamed():
            if word == "ssh" and item.text() != word:
                raise BadValueError("hosts", "This is a command, not a host.", "Write user@host:port alone.")
            host = parse_host(word)
        if hosts.setdefault(host.address, host) is not host:
            warn(f"{item.place}: {word} is listed twice, and is used once.")
    return tuple(hosts.values())


def _root(field: Field) -> str:
    root = re.sub(r"^\$(HOME|\{HOME\})(?=/|$)", "~", field.verbatim())
    if not plain_characters(root).isprintable() or re.match(r"~[^/]|[A-Za-z]:\\", root):
        cure = "Write an absolute path, or one that begins with ~/ for the login user's home."
        raise field.error(f"{root!r} cannot be a folder on the device.", cure)
    return root.rstrip("/") or "/"


def _trusted_keys(field: Field) -> tuple[Path, ...]:
    if not field.items():
        raise field.error(
            "The list is empty.", "Name a public key's file, or remove the key to check nothing."
        )
    return tuple(item.file_path() for item in field.items())


def _mender(field: Field) -> Mender:
    keys = field.keys(("device_types", "user"), "user: ada")
    types = keys["device_types"].words() if "device_types" in keys else []
    user = keys["user"].text() if "user" in keys else None
    if user and not re.fullmatch(r"\w[\w.@-]*\$?", user):
        raise keys["user"].error(f"{user!r} cannot be a user's name.", "Give the account on the device.")
    return Mender(tuple(word for word, _ in types), user)


def _chosen_models(field: Field, models: Mapping[str, Model]) -> tuple[Model, ...]:
    by_name = {name.lower(): model for name, model in models.items()}
    chosen: dict[str, Model] = {}
    for word, item in field.words():
        if word.lower() not in by_name:
            raise item.error(f"There is no model {word!r}.", suggest(word, models), "unknown-model")
        chosen[word.lower()] = by_name[word.lower()]
    if not chosen:
        raise field.error("The list is empty.", "Name a model, or remove the key to take all of them.")
    return tuple(chosen.values())
