"""`stapes transcribe`: recordings to text, JSON or subtitles."""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from stapes import sample
from stapes.batch.formats import FORMATS
from stapes.batch.inputs import Input, find_inputs
from stapes.batch.jobs import Result, Settings
from stapes.batch.outputs import OutputFolder
from stapes.cli import batch_options
from stapes.cli.batch_options import printable, report, transcribe_all
from stapes.errors import OptionError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", metavar="PATH", nargs="*", help="files, folders, manifests; - is standard input")
    add("--sample", action="store_true", help="transcribe the bundled sample of speech")
    add("--format", "-f", choices=list(FORMATS), default="text", help="default: text")
    add("--output", "-o", metavar="DIR", type=Path, help="write a file for each recording here")
    add("--overwrite", action="store_true", help="also redo the files that DIR already has")
    add(
        "--readable",
        action=argparse.BooleanOptionalAction,
        help="capitals, full stops and digits (default: in subtitles only)",
    )
    add("--separate-channels", action="store_true", help="transcribe each channel apart")
    batch_options.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    paths = [str(sample.PATH)] * options.sample + options.paths
    if not paths:
        raise OptionError("name a recording, folder or manifest, or try --sample")
    settings = batch_options.settings_from(options)
    readable = (
        FORMATS[options.format].is_subtitles if options.readable is None else options.readable
    )
    settings = replace(
        settings,
        options=settings.options.updated(format=readable),
        separate_channels=options.separate_channels,
    )
    inputs = find_inputs(paths)
    failures = (_write_files if options.output else _print)(inputs, settings, options)
    if failures and len(inputs) > 1:
        report(f"{failures} of {len(inputs)} recordings failed")
    return 1 if failures else 0


def _write_files(inputs: list[Input], settings: Settings, options: argparse.Namespace) -> int:
    form = FORMATS[options.format]
    folder = OutputFolder(options.output, form.suffix, inputs)
    to_do = {
        i: item for i, item in enumerate(inputs) if options.overwrite or not folder.is_finished(i)
    }
    if (skipped := len(inputs) - len(to_do)) and not options.quiet:
        report(f"skipping {skipped} already in {options.output}; --overwrite does them again")
    failures = 0
    for result in transcribe_all(to_do, settings, options):
        index = result.job.index
        if result.error:
            failures += 1
            continue
        try:
            folder.write(index, form.write(inputs[index], result))
        except OSError as error:
            report(f"cannot write {folder.path(index)}: {error.strerror}")
            failures += 1
    return failures


def _print(inputs: list[Input], settings: Settings, options: argparse.Namespace) -> int:
    form = FORMATS[options.format]
    if form.is_subtitles and len(inputs) > 1:
        raise OptionError(f"the subtitles of {len(inputs)} recordings need --output DIR")
    batch_options.print_utf8()
    failures = 0
    for result in _in_order(transcribe_all(dict(enumerate(inputs)), settings, options)):
        if result.error:
            failures += 1
            continue
        item = inputs[result.job.index]
        pieces = form.write(item, result)
        if options.format == "text" and len(inputs) > 1:
            pieces = [f"{printable(item.label)}\t{line}\n" for line in "".join(pieces).splitlines()]
        with tqdm.external_write_mode():
            sys.stdout.writelines(pieces)
            sys.stdout.flush()
    return failures


def _in_order(results: Iterator[Result]) -> Iterator[Result]:
    early: dict[int, Result] = {}
    due = 0
    for result in results:
        early[result.job.index] = result
        while due in early:
            yield early.pop(due)
            due += 1
