"""Compile the native libraries: each folder of C files beside this script becomes one.

python service/native/build.py [NAME ...]          rebuild in place
python service/native/build.py --sanitize DIR      with AddressSanitizer and UBSan, into DIR
"""

import argparse
import importlib.util
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
PACKAGE = SOURCES.parent / "stapes" / "native"
OLDEST_GLIBC = "2.17"
OLDEST_MACOS = "11.0"

# Contraction is off because a compiler may fuse a multiply and an add in one copy of a loop and
# not in another, and then a stream's numbers would depend on its batch.
FLAGS = ["-std=c11", "-Wall", "-Wextra", "-ffp-contract=off", "-fno-math-errno"]
RELEASE = ["-O3", "-DNDEBUG"]
SANITIZE = [
    "-O1",
    "-g",
    "-fno-omit-frame-pointer",
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover=all",
]


class BuildError(Exception):
    pass


def library_names() -> list[str]:
    return sorted({source.parent.name for source in SOURCES.glob("*/*.c")})


def file_name(name: str) -> str:
    suffix = {"darwin": "dylib", "win32": "dll"}.get(sys.platform, "so")
    return f"libstapes_{name}.{suffix}"


def host_target() -> str:
    """Zig's name for this kind of machine. Naming it selects the baseline CPU, not this one."""
    machine = platform.machine().lower()
    machine = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
    systems = {"darwin": f"macos.{OLDEST_MACOS}", "win32": "windows-gnu"}
    linux = f"linux-gnu.{OLDEST_GLIBC}" if platform.libc_ver()[0] == "glibc" else "linux-musl"
    return f"{machine}-{systems.get(sys.platform, linux)}"


def system_compiler() -> list[str]:
    return shlex.split(os.environ.get("CC", "cc"))


def has_zig() -> bool:
    return importlib.util.find_spec("ziglang") is not None


def zig_compiler(target: str) -> list[str]:
    return [sys.executable, "-m", "ziglang", "cc", "-target", target]


def compile_sources(command: Sequence[str], sources: Sequence[Path], output: Path) -> None:
    try:
        result = subprocess.run(
            [*command, *FLAGS, *map(str, sources), "-o", str(output), "-lm"],
            capture_output=True,
            text=True,
        )
    except FileNotFoundError:
        raise BuildError(f"no C compiler named {command[0]}: pip install ziglang") from None
    if result.returncode:
        raise BuildError(f"{output.name} did not compile:\n{result.stderr}")
    sys.stderr.write(result.stderr)


def build(name: str, folder: Path = PACKAGE, *, sanitize: bool = False) -> Path:
    sources = sorted((SOURCES / name).rglob("*.c"))
    if not sources:
        raise BuildError(f"no library named {name}; there are: {', '.join(library_names())}")
    if sanitize:
        command = [*system_compiler(), *SANITIZE]  # Zig has no AddressSanitizer runtime.
    elif has_zig():
        command = [*zig_compiler(host_target()), *RELEASE, "-g0"]
    else:
        command = [*system_compiler(), *RELEASE]
    folder.mkdir(parents=True, exist_ok=True)
    # Renamed into place, so that a running process keeps the library that it has mapped.
    with tempfile.TemporaryDirectory(prefix=".build-", dir=folder) as scratch:
        output = Path(scratch) / file_name(name)
        compile_sources([*command, "-shared", "-fPIC"], sources, output)
        return output.replace(folder / output.name)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: every library")
    parser.add_argument("--sanitize", type=Path, metavar="DIR", help="compiles with $CC")
    options = parser.parse_args()
    try:
        for name in options.names or library_names():
            print(build(name, options.sanitize or PACKAGE, sanitize=bool(options.sanitize)))
    except BuildError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
