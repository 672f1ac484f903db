"""The targets, models and hosts that a command line asks for."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.config.hosts import parse_host
from pipeline.config.problem import BadValueError, suggest
from pipeline.config.types import Host, Project, Target
from pipeline.errors import InputError, UsageError


def select_targets(
    project: Project, names: Sequence[str], model: str | None = None, hosts: Sequence[str] = ()
) -> list[Target]:
    """The named targets, each cut down to `model` and given `hosts` in place of its own."""
    by_name = {name.lower(): target for name, target in project.targets.items()}
    for name in names:
        if name.lower() not in by_name:
            message = f"{project.file.name} has no target {name!r}."
            raise InputError("unknown-target", message, suggest(name, project.targets))
    targets = [by_name[name] for name in dict.fromkeys(name.lower() for name in names)]
    if model is not None:
        targets = _with_model(targets, model)
    if hosts:
        targets = [replace(target, hosts=parse_hosts(hosts)) for target in targets]
    return targets


def parse_hosts(texts: Sequence[str]) -> tuple[Host, ...]:
    try:
        hosts = [parse_host(word) for text in texts for word in text.split(",")]
    except BadValueError as error:
        raise UsageError(error.code, f"--host: {error.message}", error.cure) from None
    return tuple({host.address: host for host in hosts}.values())


def _with_model(targets: list[Target], name: str) -> list[Target]:
    narrowed = [
        replace(target, models=(model,))
        for target in targets
        for model in target.models
        if model.name.lower() == name.lower()
    ]
    if not narrowed:
        offered = dict.fromkeys(model.name for target in targets for model in target.models)
        message = f"{name!r} is not among the models of {', '.join(target.name for target in targets)}."
        raise InputError(
            "unknown-model", message, f"{suggest(name, offered)} A target's `models` lists its own."
        )
    return narrowed
