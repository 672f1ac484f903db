"""Lines that look like causes and are not."""

from pipeline.catalogue.entry import Entry, Role

SYMPTOMS = (
    Entry(
        "cuda-error",
        "any other CUDA_ERROR_...",
        "The driver returned an error that has no entry of its own here.",
        "Look its name up in the CUDA driver API's manual, and read `dmesg` on the device. If every CUDA "
        "program fails, reboot it.",
        ("cuda_error_(?!deinitialized)[a-z]",),
        Role.SYMPTOM,
    ),
    Entry(
        "all-trials-failed",
        "GFLOPS: 0.00/0.00 on every trial",
        "No tuning trial succeeded, so the fault is in the target, the toolchain or the device rather than "
        "in single candidates.",
        "Turn on the tuner's debug log and explain that, or build once with no tuning to see the error. "
        "`jetship tune` stops early and shows it.",
        ("could not find any valid schedule",),
        Role.SYMPTOM,
    ),
    Entry(
        "runtime-error",
        "any other failure of `run`",
        "The runtime failed for a reason that has no entry of its own here.",
        "Read its output in the log, and run `jetship doctor`. If the device is fit, report it with that "
        "log.",
        role=Role.SYMPTOM,
    ),
)

HARMLESS = (
    Entry(
        "skipped-candidate",
        "Skipped because of invalid gpu kernel",
        "The tuner dropped a candidate that would exceed the GPU's limits. Every tuning run has many of "
        "these.",
        "None needed.",
        (
            "skipped because of invalid gpu kernel",
            "error_type:instantiationerror",
            "too large factor for unrolling",
        ),
        Role.HARMLESS,
    ),
    Entry(
        "slow-candidate",
        "error_no=6 or 7, BuildTimeoutError, RunTimeoutError",
        "The tuner gave up on a candidate that took too long to build or run.",
        "None needed, unless it is most of them: then raise the tuner's time-outs.",
        (r"error_no=[67]\b", "error_type:(?:build|run)timeouterror", "timeout, killed after"),
        Role.HARMLESS,
    ),
    Entry(
        "untuned-operator",
        "Cannot find config for target=...",
        "TVM had no tuning record for an operator and used its default schedule, which is right but may be "
        "slow.",
        "Tune, if it is too slow.",
        ("cannot find config for target", "operators have not been tuned", "cannot find tuned schedules"),
        Role.HARMLESS,
    ),
)
