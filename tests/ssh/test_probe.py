import json
import platform
import shutil

import pytest

from pipeline.device.local import LocalTransport
from pipeline.device.probe import parse_facts, probe

GPU = {
    "name": "NVIDIA Tegra X1",
    "sm": 53,
    "driver": [10, 2],
    "integrated": True,
    "multiprocessors": 1,
    "registers_per_block": 32768,
    "shared_per_block": 49152,
    "memory_total": 4_000_000_000,
    "memory_free": 2_000_000_000,
    "watchdog": True,
}


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path


def test_this_machine_is_described_and_left_as_it_was(scratch):
    program = f"#!/bin/sh\necho chatter\necho '{json.dumps({'gpu': GPU, 'gpu_error': None})}'\n"
    facts = probe(LocalTransport(), f"{scratch}/not made/it's", program.encode())
    assert facts.machine == platform.machine()
    assert facts.glibc == tuple(map(int, platform.libc_ver()[1].split(".")))
    assert facts.glibcxx >= (3, 4, 19)
    assert facts.disk_free == pytest.approx(shutil.disk_usage(scratch).free, rel=0.2)
    assert (facts.gpu.sm, facts.gpu.driver) == (53, (10, 2))
    assert list(scratch.iterdir()) == []


def test_a_program_for_another_cpu_leaves_the_other_facts(scratch):
    facts = probe(LocalTransport(), str(scratch), b"\x7fELF\x02\x01\x01" + bytes(200))
    assert (facts.machine, facts.gpu, facts.gpu_error) == (platform.machine(), None, None)
    assert list(scratch.iterdir()) == []


def test_a_jetson():
    sections = {
        "machine": "aarch64",
        "glibc": "ldd (Ubuntu GLIBC 2.27-3ubuntu1.6) 2.27\nCopyright",
        "cpu": "processor\t: 0\nmodel name\t: ARMv8 Processor rev 1 (v8l)\nFeatures\t: fp asimd aes",
        "disk": "Filesystem 1024-blocks Used Available Capacity Mounted\nmy disk 900 500 400 56% /a 1 2% b",
        "memory": "MemFree: 1 kB\nMemAvailable:   2048 kB",
        "l4t": "# R32 (release), REVISION: 7.4, GCID: 33514132, BOARD: t210ref",
        "board": "NVIDIA Jetson Nano Developer Kit\0",
        "power": "pmode:0001 fmode:fanNull",
        "glibcxx": "GLIBCXX_3.4.9\nGLIBCXX_3.4.25",
    }
    facts = parse_facts("".join(f"\n@@jetship {name}\n{text}" for name, text in sections.items()))
    assert (facts.glibc, facts.glibcxx, facts.l4t, facts.power_mode) == ((2, 27), (3, 4, 25), "32.7.4", "1")
    assert (facts.disk_free, facts.memory_available) == (400 * 1024, 2048 * 1024)
    assert (facts.board_model, facts.cpu_features) == (
        "NVIDIA Jetson Nano Developer Kit",
        {"fp", "asimd", "aes"},
    )
