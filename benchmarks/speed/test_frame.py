from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks.speed.frame import UNTUNED, Contender, Row, Timing, WrongOutputError, race
from benchmarks.speed.results import Results, load, publish

EXPECTED = [np.array([1.0, -4.0])]


def contender(name, milliseconds, outputs=EXPECTED, turns=None):
    def time(calls):
        if turns is not None:
            turns.append(name)
        return [milliseconds] * calls

    return Contender(name, time, lambda: outputs)


def test_contenders_take_turns():
    turns = []
    contenders = [contender("slow", 100, turns=turns), contender("fast", 10, turns=turns)]
    row = race("net", "fp32", contenders, EXPECTED, 1e-4, rounds=2, seconds=0.2)
    assert turns == ["slow", "fast"] * 3
    assert row.timings == {"slow": Timing(100, 100, 4, 0), "fast": Timing(10, 10, 40, 0)}


@pytest.mark.parametrize("output", [[1.0, -4.1], [np.nan, -4.0], [[1.0, -4.0]]])
def test_a_wrong_answer_is_not_timed(output):
    with pytest.raises(WrongOutputError, match="cheat"):
        race("net", "fp32", [contender("cheat", 1, [np.array(output)])], EXPECTED, 1e-4)


def test_publishing_replaces_its_own_block_only(tmp_path):
    page = tmp_path / "speed.md"
    page.write_text("before\n<!-- speed:cpu -->\nstale\n<!-- /speed:cpu -->\nafter\n")
    row = Row("a<b", "fp32", {"peer": Timing(8, 9, 5, 0), UNTUNED: Timing(6, 7, 5, 0)})
    alone = Row("alone", "fp16", {UNTUNED: Timing(3, 4, 5, 0)})
    results = Results("cpu", "a machine", "a command", "peer", (row, alone))

    publish(results, tmp_path)

    text = page.read_text()
    assert text.startswith("before\n") and text.endswith("\nafter\n") and "stale" not in text
    assert "| a<b fp32 | 8.00 | 6.00 | **0.75** |\n| alone fp16 |  | 3.00 |  |" in text
    assert load(tmp_path / "speed/cpu.json") == results
    assert {"a<b fp32", "0.75"} <= set(ElementTree.parse(tmp_path / "speed/cpu.svg").getroot().itertext())
