"""The flag `--speakers`, for every command that has it."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--speakers",
        nargs="?",
        const=True,
        default=False,
        type=_count,
        metavar="N",
        help="label who spoke; without N, find how many do",
    )


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(
            f"N counts speakers from 1, and cannot be {text!r}; name files before --speakers"
        )
    return int(text)
