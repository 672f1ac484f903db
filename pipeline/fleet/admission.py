"""What is refused before any host is touched."""

from dataclasses import replace

from pipeline.bundle.read import Bundle
from pipeline.config.types import Target
from pipeline.errors import InputError, JetshipError, RefusedError
from pipeline.fleet.policy import MOST_HOSTS
from pipeline.progress import Reporter
from pipeline.reports.report import SKIPPED, Failure, Result


def refusals(targets: list[Target], *, require_hardware: bool) -> list[Result]:
    """Nothing if the command may go on. Else a result for everything that it would have done."""
    results = []
    skipped = Failure(SKIPPED, "Left out, because the command was refused.")
    for target in targets:
        for model in target.models:
            blank = Result(target.name, model.name)
            if problem := host_count_problem(target):
                results.append(replace(blank, error=Failure.of(problem)))
                continue
            for host in target.hosts:
                simulated = host.kind == "sim"
                error = Failure.of(_rehearsal(host.spec)) if simulated and require_hardware else skipped
                results.append(replace(blank, host=host.spec, simulated=simulated, error=error))
    return results if any(result.error is not skipped for result in results) else []


def target_for_bundle(bundle: Bundle, target: Target, reporter: Reporter) -> Target:
    """`target` cut down to the bundle's model, provided that the bundle was built for it."""
    manifest = bundle.manifest
    if manifest.platform != target.platform:
        # What is really in the bundle tells the cause best.
        from pipeline.checks.finding import enforce
        from pipeline.checks.target import check_target
        from pipeline.delivery.inspection import facts_of

        enforce(check_target(facts_of(bundle), target.platform), reporter)
        if manifest.target != target.name:
            raise RefusedError(
                "wrong-target",
                f"{bundle.origin} was built for the target {manifest.target}, not {target.name}.",
                f"Deploy it with --target {manifest.target}, or build one with --target {target.name}.",
            )
    elif manifest.target != target.name:
        reporter.warn(f"{bundle.origin} was built for {manifest.target}, which is the same as {target.name}.")
    models = tuple(model for model in target.models if model.name == manifest.model)
    if not models:
        raise InputError(
            "wrong-model",
            f"{bundle.origin} holds the model {manifest.model}, "
            f"not {' or '.join(model.name for model in target.models)}.",
            f"List it among the models of {target.name}, and leave out --model.",
        )
    return replace(target, models=models)


def host_count_problem(target: Target) -> JetshipError | None:
    if not target.hosts:
        return InputError(
            "no-hosts",
            f"The target {target.name} has no hosts.",
            "Give it `hosts: [user@host]` in the targets file, or pass --host.",
        )
    if len(target.hosts) > MOST_HOSTS:
        return InputError(
            "too-many-hosts",
            f"The target {target.name} has {len(target.hosts):,} hosts, and the limit is {MOST_HOSTS:,}.",
            "Split it into several targets, or deliver the bundle with the Ansible role.",
        )
    return None


def _rehearsal(host: str) -> RefusedError:
    return RefusedError(
        "simulated-host",
        f"{host} is a simulated board, and --require-hardware is set.",
        "Name a real device in `hosts` or with --host.",
    )
