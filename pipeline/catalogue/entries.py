"""The catalogue. A failure stands before those that it can bring about: the first found is the cause."""

from signal import SIGILL, SIGKILL

from pipeline.catalogue.entry import Entry, Role

_QUOTE = r"\W{0,8}"  # Quotes may be typographic, or escaped twice over in a nested error.
_FROM_DEVICE = "`jetship init --host HOST` writes the target from what the device reports."

BUILDING = (
    Entry(
        "old-target-option",
        "Invalid config option, cannot recognize 'target'",
        "The target string says `-target=`, which TVM renamed `-mtriple=`. Nothing compiles, so a tuner "
        "shows 0 GFLOPS for every trial.",
        "Write `-mtriple=` instead, as in `llvm -mtriple=aarch64-linux-gnu`. In targets.yaml, use "
        "`mtriple: aarch64-linux-gnu`.",
        (rf"cannot recognize {_QUOTE}target\b", rf"unknown config option {_QUOTE}target\b"),
    ),
    Entry(
        "old-target-string",
        "CLI target string form ... is no longer supported",
        "This TVM takes a target as a dict, and no longer as a string of options.",
        'Pass a dict, such as `{"kind": "cuda", "arch": "sm_75"}`. In targets.yaml, `target` and '
        "`target_host` take the old strings.",
        ("cli target string form",),
    ),
    Entry(
        "arch-not-detected",
        "arch(sm_xy) is not passed, and we cannot detect it from env",
        "The build left TVM to detect the GPU's architecture, and it saw no GPU, as happens under Nsight "
        "Compute, in a container or in CI.",
        "Name the architecture in the target: `arch: sm_75` in targets.yaml, or `-arch=sm_75` for TVM. "
        "jetship never takes it from the build machine.",
        (r"is not passed, and we cannot detect it", "no cuda architecture was specified"),
    ),
)

STARTING = (
    Entry(
        "wrong-elf-machine",
        "Exec format error",
        "The code was built for another CPU architecture than the device's, such as x86-64 for a Jetson, "
        "which is aarch64.",
        f"Set the target's `mtriple` to match `uname -m` on the device, and build again. {_FROM_DEVICE}",
        (
            "exec format error",
            "cannot execute binary file",
            "wrong elf class",
            r"relocations in generic elf",
            "file in wrong format",
            r"run: \d+: (?:syntax error: |\S{0,8}elf)",  # The shell took the program for a script.
        ),
    ),
    Entry(
        "glibc-too-old",
        "version `GLIBC_2.29' not found",
        "The code needs a newer C library than the device has.",
        "Build with `--toolchain docker` or `native`, whose output needs only glibc 2.27 (Ubuntu 18.04, "
        "JetPack 4). A device older than that needs a newer system.",
        (rf"glibc_[\d.]+{_QUOTE} not found",),
    ),
    Entry(
        "glibcxx-too-old",
        "version `GLIBCXX_3.4.26' not found",
        "The code needs a newer C++ library than the device has.",
        "Build with `--toolchain docker` or `native`, whose output runs on Ubuntu 18.04's libstdc++, or "
        "upgrade the device's libstdc++6 package.",
        (rf"glibcxx_[\d.]+{_QUOTE} not found", rf"cxxabi_[\d.]+{_QUOTE} not found"),
    ),
    Entry(
        "no-driver",
        "libcuda.so.1: cannot open shared object file",
        "The NVIDIA driver is not installed or not loaded, or a container was started without it.",
        "Install the driver (on a Jetson it comes with JetPack), and start containers with `--runtime "
        "nvidia`. For a device with no GPU, use a CPU target.",
        (r"libcuda\.so(?:\.1)?: cannot open", "cuda_error_stub_library", "driver cannot be loaded"),
    ),
    Entry(
        "missing-library",
        "error while loading shared libraries",
        "The code needs a shared library that is neither in the release nor on the device.",
        "Install the library named, or build with `--toolchain docker` or `native`, whose output needs "
        "only the C and C++ libraries.",
        (r"error while loading shared libraries: (?!libcuda\.so)",),
    ),
    Entry(
        "driver-too-old",
        "CUDA_ERROR_INSUFFICIENT_DRIVER",
        "The device's driver is older than the CUDA version that the code was built with, or does not "
        "match its kernel module.",
        "Set the target's `cuda` or `jetpack` to what the device has, or update its driver and reboot. "
        f"{_FROM_DEVICE}",
        (
            "cuda_error_(?:insufficient_driver|system_driver_mismatch|compat_not_supported)",
            "driver version is insufficient",
            "cudaerrorinsufficientdriver",
        ),
    ),
    Entry(
        "no-device",
        "CUDA_ERROR_NO_DEVICE",
        "The driver shows this user no GPU. On a Jetson, that is nearly always a user outside the `video` "
        "group.",
        "On the device, run `sudo usermod -aG video $USER` and log in again. Otherwise, check that "
        "CUDA_VISIBLE_DEVICES hides nothing.",
        ("cuda_error_no_device", "no cuda-capable device", "cudaerrornodevice", "nvrmmeminitnvmap failed"),
    ),
)

LOADING = (
    Entry(
        "no-binary-for-gpu",
        "CUDA_ERROR_NO_BINARY_FOR_GPU",
        "The kernels were compiled for another GPU architecture than the one running them. A tuner that "
        "measures on the wrong GPU fails every trial and goes on, so its export is untuned and slow.",
        "Set the target's `arch` to that of the GPU that runs the model, and tune on that GPU. "
        f"{_FROM_DEVICE}",
        ("cuda_error_no_binary_for_gpu", "no kernel image is available", "cudaerrornokernelimage"),
    ),
    Entry(
        "unsupported-ptx",
        "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
        "The PTX comes from a newer CUDA toolkit than the driver can read.",
        f"Set the target's `cuda` or `jetpack` to what the device has, or update its driver. {_FROM_DEVICE}",
        (
            "cuda_error_unsupported_ptx_version",
            "compiled with an unsupported toolchain",
            r"unsupported \.version",
        ),
    ),
    Entry(
        "invalid-ptx",
        "CUDA_ERROR_INVALID_PTX",
        "The driver could not compile the PTX: it is for a newer GPU or, before CUDA 11.1, from a newer "
        "toolkit, or a kernel has too much static shared memory.",
        "Check the target's `arch` and `cuda` against the device with `jetship doctor`, and build again.",
        ("cuda_error_invalid_ptx", "ptx jit compilation failed"),
        Role.CANDIDATE,
    ),
    Entry(
        "sim-source-missing",
        "The simulated GPU needs the CUDA source of these kernels",
        "A simulated board computes from the kernels' source, which stays in the cache of the machine that "
        "built them.",
        "Run `jetship build` for this target here first, or copy the folder cuda-source from the build "
        "machine's cache into this one's.",
        ("simulated gpu needs the cuda source",),
    ),
    Entry(
        "sim-unsupported",
        "The simulated GPU cannot run ...",
        "The kernels use a part of CUDA that is not simulated. That says nothing against the release.",
        "Deploy it to a real device.",
        ("simulated gpu cannot run",),
    ),
)

RUNNING = (
    Entry(
        "launch-out-of-resources",
        "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES",
        "One block of a kernel needs more registers or shared memory than this GPU has. Register use "
        "varies with the architecture, the compiler and fusion, so the same model may run on another GPU "
        "or at a lower `opt_level`.",
        "Give that kernel fewer threads a block. `jetship build` does so by itself, given the device's "
        "`board` or `arch`; check those with `jetship doctor`.",
        (
            "cuda_error_launch_out_of_resources",
            "too many resources requested",
            "failed to set the allowed dynamic shared",
        ),
        Role.CANDIDATE,
    ),
    Entry(
        "watchdog-timeout",
        "CUDA_ERROR_LAUNCH_TIMEOUT",
        "A kernel ran for longer than the GPU's watchdog allows. Every later call in that process fails too.",
        "Make the kernels shorter, with a smaller input, `precision: fp16` or `jetship tune`. On a Jetson, "
        "choose the fastest power mode with nvpmodel; on a desktop, use a GPU that drives no display.",
        ("cuda_error_launch_timeout", "launch timed out", "cudaerrorlaunchtimeout"),
        Role.CANDIDATE,
    ),
    Entry(
        "illegal-address",
        "CUDA_ERROR_ILLEGAL_ADDRESS",
        "A kernel read or wrote outside its memory: an index in the input, such as a token id, is out of "
        "range, or the kernel is wrong.",
        "Check the range of integer inputs and `samples`. If they are valid, report it with the model; "
        "compute-sanitizer names the kernel.",
        ("cuda_error_(?:illegal|misaligned)_address", "illegal memory access", "cudaerrorillegaladdress"),
        Role.CANDIDATE,
    ),
    Entry(
        "out-of-memory",
        "CUDA_ERROR_OUT_OF_MEMORY",
        "An allocation failed. On a Jetson the GPU shares the RAM with every running program.",
        "Free memory on the device, or make the model smaller with `precision: fp16` or a smaller input.",
        (
            "cuda_error_out_of_memory",
            "out of memory(?!: kill)",
            "cudaerrormemoryallocation",
            "std::bad_alloc",
        ),
        Role.CANDIDATE,
    ),
    Entry(
        "killed",
        "Killed (exit status 137)",
        "The process got SIGKILL, most likely from the kernel because the device ran out of RAM. `dmesg` "
        "shows whether it did.",
        "Free memory on the device, or make the model smaller with `precision: fp16` or a smaller input.",
        (
            r"killed(?<![a-z]killed)(?: process| signal| by signal 9|[ \t]*[\r\n]| {3})",
            "sigkill",
            "oom-kill",
            r"exit (?:code|status):? 137\b",
        ),
        signal=SIGKILL,
    ),
    Entry(
        "illegal-instruction",
        "Illegal instruction (exit status 132)",
        "The code uses CPU instructions that the device lacks.",
        "Set the target's `mcpu` and `mattr` to the device's CPU, or leave them out, and build again. "
        f"{_FROM_DEVICE}",
        (r"illegal instruction(?! was encountered)", r"sigill\b", r"exit (?:code|status):? 132\b"),
        signal=SIGILL,
    ),
)

JETSHIPS_OWN = (
    Entry(
        "wrong-target",
        "a bundle refused before upload",
        "The bundle was built for another target than the one that it is being deployed to.",
        "Deploy it with the `--target` that it was built for, or build for this one.",
    ),
    Entry(
        "unresolved-call",
        "a build refused by the checks",
        "The compiled model calls a TVM function that no library in the release provides.",
        "Replace the operator that needs it, or move that step out of the model, and report it.",
    ),
    Entry(
        "not-enough-memory",
        "the model needs ... MiB of memory",
        "The model needs more memory than the device has free, so it was not started: the kernel might "
        "have killed the live application instead.",
        "Free memory on the device, or make the model smaller with `precision: fp16` or a smaller input.",
    ),
    Entry(
        "disk-full",
        "No space left on device",
        "The disk has too little room.",
        "Free some space, lower the target's `keep`, or move its `root` to a larger disk.",
        ("no space left on device",),
    ),
    Entry(
        "wrong-output",
        "an output differs from the reference",
        "The model ran, but its answer differs from ONNX Runtime's by more than the tolerance.",
        "If the difference is small and the model runs in fp16, give realistic `samples`, drop `precision: "
        "fp16` or widen `tolerance`. Report a large one, with the model.",
    ),
    Entry(
        "smoke-timeout",
        "the smoke test did not finish",
        "The smoke test ran out of time: the device is overloaded or its driver hangs, or the first "
        "compile of the PTX is very slow.",
        "Check the device's load and power supply, and try again. The target's `smoke_timeout` allows more "
        "seconds.",
    ),
    Entry(
        "bad-input",
        "`run` exits 2",
        "An input is missing or unreadable, or its name, type or shape is not the model's.",
        "Pass `--input NAME=FILE.npy` for each of the inputs listed in the release's manifest.json.",
    ),
    Entry(
        "bad-release",
        "`run` exits 2",
        "A file of the release is missing, damaged, or in a format that its runtime does not read.",
        "Deploy again, which verifies every file by its hash and replaces the damaged ones.",
    ),
)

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

SECTIONS = {
    "Building with TVM": BUILDING,
    "Starting on the device": STARTING,
    "Loading the kernels": LOADING,
    "Running": RUNNING,
    "Checks and smoke tests": JETSHIPS_OWN,
    "When nothing else fits": SYMPTOMS,
    "Harmless lines": HARMLESS,
}
ENTRIES = tuple(entry for section in SECTIONS.values() for entry in section)
