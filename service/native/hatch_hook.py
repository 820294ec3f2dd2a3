"""Compiles the native libraries whenever a wheel is built, editable ones included."""

import runpy
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def platform_tag(target: str) -> str:
    """The wheel tag for a Zig target, such as x86_64-linux-gnu.2.17. With none, this machine's."""
    machine, _, system = target.partition("-")
    system, _, version = system.partition(".")
    version = version.replace(".", "_")
    if system == "linux-gnu":
        return f"manylinux_{version}_{machine}"
    if system == "macos":
        return f"macosx_{version}_{machine.replace('aarch64', 'arm64')}"
    return sysconfig.get_platform().replace("-", "_").replace(".", "_")


class NativeLibraries(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        script = runpy.run_path(str(Path(self.root, "service", "native", "build.py")))
        self.scratch = tempfile.TemporaryDirectory()
        for name in script["library_names"]():
            if version == "editable":
                script["build"](name)
            else:
                library = script["build"](name, Path(self.scratch.name))
                build_data["force_include"][str(library)] = f"stapes/native/{library.name}"
        target = script["host_target"]() if script["has_zig"]() else ""
        # The libraries are called through ctypes, so one wheel serves every Python version.
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform_tag(target)}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
