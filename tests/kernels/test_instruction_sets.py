"""Every instruction set against the portable kernels, emulated so that any x86 machine runs all."""

import platform
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from stapes.native.ops import instruction_sets
from support.tools import ROOT, require

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the emulators need Linux")
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 processor")

HERE = Path(__file__).parent
KERNELS = ROOT / "service" / "native" / "ops" / "kernels"
SIMDE = Path("/usr/include/simde")
ARM_ROOT = Path("/usr/aarch64-linux-gnu")
build = runpy.run_path(str(ROOT / "service" / "native" / "build.py"))


def compile_for(machine, output, sources, *flags):
    """With the compiler and options of a release."""
    compiler = build["zig_compiler"](f"{machine}-linux-gnu.{build['OLDEST_GLIBC']}")
    command = [*compiler, *build["RELEASE"], "-g0", "-Werror", f"-I{KERNELS}", *flags]
    build["compile_sources"](command, sources, output)
    return output


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.split()


def assert_agrees(*command):
    count, *verdict = run(*command)
    assert verdict == ["values", "agree"] and int(count) > 10_000


def sources(without=""):
    return [HERE / "run_kernels.c", *(path for path in KERNELS.glob("*.c") if path.stem != without)]


@on_x86
@pytest.mark.parametrize("name", ["avx-vnni", "avx512-vnni"])
def test_vnni_through_simde(name, tmp_path):
    require(SIMDE.is_dir() and "avx2" in instruction_sets(), "libsimde-dev and AVX2")
    (tmp_path / "simde").symlink_to(SIMDE)
    stem = name.replace("-", "_")
    emulation = ["-c", f"-I{HERE / 'simde'}", f"-isystem{tmp_path}", "-Wno-psabi"]
    emulated = compile_for("x86_64", tmp_path / "vnni.o", [KERNELS / f"{stem}.c"], *emulation)
    assert_agrees(compile_for("x86_64", tmp_path / "run", [*sources(stem), emulated]), name)


def test_neon_on_qemu(tmp_path):
    require(shutil.which("qemu-aarch64") and ARM_ROOT.is_dir(), "qemu-user and libc6-arm64-cross")
    qemu = ["qemu-aarch64", "-L", ARM_ROOT, "-cpu"]
    program = compile_for("aarch64", tmp_path / "run", sources())
    assert run(*qemu, "cortex-a53", program) == ["portable"]
    assert run(*qemu, "neoverse-n1", program) == ["neon-dot", "portable"]
    assert_agrees(*qemu, "neoverse-n1", program, "neon-dot")


@on_x86
def test_old_x86_processors_get_the_portable_kernels(tmp_path):
    qemu = require(shutil.which("qemu-x86_64"), "qemu-user")
    program = compile_for("x86_64", tmp_path / "run", sources())
    assert run(qemu, "-cpu", "IvyBridge", program) == ["portable"]
    assert run(qemu, "-cpu", "Haswell", program) == ["avx2", "portable"]
    assert_agrees(qemu, "-cpu", "core2duo", program, "portable")
    for name in instruction_sets():
        assert_agrees(program, name)


@on_x86
def test_detection_agrees_with_the_kernel():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {
        "amx": "amx_int8",
        "avx512-vnni": "avx512_vnni",
        "avx-vnni": "avx_vnni",
        "avx2": "avx2",
    }
    expected = [name for name, flag in needs.items() if flag in flags]
    assert instruction_sets() == (*expected, "portable")
