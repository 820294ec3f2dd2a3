"""Reads files of public GitHub repositories at a fixed commit, from bare clones."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

LARGEST_FILE_BYTES = 4 * 2**20


def files(
    clones: Path, repository: str, commit: str, paths: str, every: int = 1
) -> Iterator[tuple[str, bytes]]:
    """The path and content of one in `every` of the files that match the expression `paths`."""
    clone = clones / repository.replace("/", "+")
    if not clone.exists():
        address = f"https://github.com/{repository}"
        subprocess.run(["git", "clone", "--bare", address, clone], check=True)
    listing = subprocess.check_output(["git", "-C", clone, "ls-tree", "-rz", commit])
    entries = [entry.split("\t") for entry in listing.decode().split("\0") if entry]
    blobs = [(head.split()[2], path) for head, path in entries if re.fullmatch(paths, path)]
    command = ["git", "-C", str(clone), "cat-file", "--batch"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as git:
        assert git.stdin is not None and git.stdout is not None
        for blob, path in blobs[::every]:
            git.stdin.write(f"{blob}\n".encode())
            git.stdin.flush()
            size = git.stdout.readline().split()[-1]
            content = b"" if size == b"missing" else git.stdout.read(int(size) + 1)[:-1]
            if 0 < len(content) < LARGEST_FILE_BYTES:
                yield path, content
