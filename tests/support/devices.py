"""What devices would report, written from their published specifications."""

from dataclasses import replace

from pipeline.device.facts import DeviceFacts, GpuFacts

GIB = 1 << 30
NANO = DeviceFacts(
    machine="aarch64",
    system="Linux",
    glibc=(2, 27),
    glibcxx=(3, 4, 25),
    cpu_model="ARMv8 Processor rev 1 (v8l)",
    cpu_features=frozenset({"fp", "asimd", "evtstrm", "aes", "pmull", "sha1", "sha2", "crc32"}),
    cores=4,
    memory_available=3 * GIB,
    disk_free=10 * GIB,
    groups=("ada", "video"),
    l4t="32.7.4",
    board_model="NVIDIA Jetson Nano Developer Kit",
    gpu=GpuFacts("NVIDIA Tegra X1", 53, (10, 2), True, 1, 32768, 49152, 4 * GIB, GIB, True),
)
ORIN_NANO = replace(
    NANO,
    glibc=(2, 35),
    glibcxx=(3, 4, 30),
    cpu_features=NANO.cpu_features | {"atomics", "fphp", "asimdhp", "asimdrdm", "asimddp"},
    l4t="36.4.3",
    board_model="NVIDIA Jetson Orin Nano Engineering Reference Developer Kit Super",
    gpu=GpuFacts("Orin", 87, (12, 6), True, 8, 65536, 166912, 8 * GIB, 6 * GIB, False),
)
GTX_1060 = DeviceFacts(
    machine="x86_64",
    system="Linux",
    glibc=(2, 39),
    glibcxx=(3, 4, 33),
    cpu_model="Intel(R) Core(TM) i7-2600",
    cpu_features=frozenset({"sse2", "pni", "ssse3", "sse4_1", "sse4_2", "popcnt", "avx"}),
    cores=8,
    memory_available=12 * GIB,
    disk_free=100 * GIB,
    groups=("ada",),
    gpu=GpuFacts("NVIDIA GeForce GTX 1060 6GB", 61, (13, 0), False, 10, 65536, 49152, 6 * GIB, 5 * GIB, True),
)


def with_gpu(device, **changes):
    return replace(device, gpu=replace(device.gpu, **changes))
