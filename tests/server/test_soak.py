"""Quick forms of benchmarks/soak.py, without the checks that depend on the machine's speed."""

import runpy
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from stapes.bench.speech import Tape

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(scope="module")
def soak():
    return SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "benchmarks/soak.py"))


@pytest.fixture(scope="module")
def rig(soak, models):
    return soak.Rig(Tape.load(), [f"--model={models / 'letters'}", "--max-lag-ms=0"])


def outcomes(checks):
    return [check.passed or check for check in checks if not check.timed]


def test_streams_move(soak, rig):
    assert outcomes(soak.move(rig, streams=50, seconds=3, speed=10)) == [True, True]


def test_overload(soak, rig):
    limited = replace(rig, flags=[*rig.flags, "--max-streams=5"])
    assert outcomes(soak.overload(limited, capacity=5, seconds=1)) == [True]


def test_resets(soak, rig):
    assert outcomes(soak.resets(rig, connections=100)) == [True]


def test_a_long_stream_of_the_embedded_model(soak, rig):
    embedded = replace(rig, flags=[])
    assert outcomes(soak.hours(embedded, length=0.02, lap_seconds=8.8)) == [True, True]
