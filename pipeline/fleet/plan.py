"""What a dry run tells in place of a build or a deploy."""

from collections.abc import Iterator
from pathlib import Path

from pipeline.bundle.read import Bundle
from pipeline.config.types import Model, Target
from pipeline.fleet.policy import Policy


def build_plan(target: Target, model: Model, toolchain_kind: str | None, file: Path | None) -> str:
    from pipeline.toolchain.choose import choose_toolchain

    toolchain = choose_toolchain(target.platform, toolchain_kind)
    gpu = target.platform.gpu
    state = "ready" if toolchain.is_current() else "to be set up"
    return (
        f"Would build {model.name} ({model.path}) for {target.name}: "
        f"{gpu.arch if gpu else 'CPU'}, {target.platform.mtriple}\n"
        f"  toolchain: {toolchain.kind} ({toolchain.description}), {state}\n"
        f"  bundle: {file or 'kept in the cache'}"
    )


def deploy_plan(
    policy: Policy, bundle: Bundle | None, toolchain: str | None, target: Target
) -> Iterator[str]:
    gpu = target.platform.gpu
    platform = target.platform.mtriple + (f", {gpu.arch}, CUDA {gpu.cuda[0]}.{gpu.cuda[1]}" if gpu else "")
    hosts = [host.spec + " (simulated)" * (host.kind == "sim") for host in target.hosts]
    waves = [hosts[: policy.canary]]
    waves += [hosts[start : start + policy.batch] for start in range(policy.canary, len(hosts), policy.batch)]
    for model in target.models:
        lines = [f"Would deploy {model.name} to {target.name} ({platform}):"]
        if bundle:
            lines.append(f"take release {bundle.release} from {bundle.origin} ({bundle.size / 1e6:,.1f} MB)")
        else:
            kind = f"the {toolchain} toolchain" if toolchain else "docker if an engine answers, else natively"
            lines.append(f"compile {model.path} with {kind}, and check it")
        lines.append(
            f"on each host: probe, push to {target.root.rstrip('/')}/{model.name}, smoke-test, activate"
        )
        hooks = {"after_activate": target.after_activate, "health_check": target.health_check}
        lines += [f"then run {name}: {hook}" for name, hook in hooks.items() if hook]
        if len(hosts) == 1:
            lines.append(f"host: {hosts[0]}")
        else:
            lines += [f"{f'batch {n}' if n else 'canary'}: {', '.join(w)}" for n, w in enumerate(waves) if w]
            ending = "stop and restore the hosts already switched" if policy.restore else "stop"
            lines.append(f"{ending} once failures exceed {policy.max_failures}")
        yield "\n  ".join(lines)
