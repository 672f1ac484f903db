"""What evaluate does on one host, as a Fleet's action."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.config.types import Target
from pipeline.delivery.evaluation import compare
from pipeline.delivery.live_model import LiveModel
from pipeline.device.transport import Transport
from pipeline.errors import SmokeError
from pipeline.progress import Reporter
from pipeline.reports.report import Disagreement, EvaluateResult, Failure, Result

_WORST = 10


def evaluate(
    files: Sequence[Path], target: Target, name: str, transport: Transport, reporter: Reporter, start: Result
) -> Result:
    host = next(host for host in target.hosts if host.spec == start.host)
    model = next(model for model in target.models if model.name == name)
    live = LiveModel.find(transport, target, name, host)
    measure, tally = compare(live, model, files, reporter)
    agreement, least = tally.agreement(model), model.min_agreement
    worst = tuple(Disagreement(str(file), share) for file, share in tally.worst(_WORST))
    result = EvaluateResult(
        **vars(replace(start, release=live.release)),
        agreement=agreement,
        measure=measure,
        inputs=len(files),
        min_agreement=least,
        worst=worst,
    )
    if least is None or agreement >= least:
        return result
    better = {
        "int8": "Add inputs like the worst to `calibration`, or use `precision: fp16`.",
        "fp16": "Add the worst inputs to `samples`, or remove `precision: fp16`.",
    }.get(str(model.precision), "Add the worst inputs to `samples`.")
    error = SmokeError(
        "low-agreement",
        f"The live release agrees with the model's file by {agreement:.6g} ({measure}) on {len(files)} "
        f"inputs, and `min_agreement` is {least:g}. The worst is {worst[0].file}.",
        f"If the file has changed, deploy it. Otherwise: {better}",
    )
    return replace(result, error=Failure.of(error))
