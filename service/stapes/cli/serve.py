"""`stapes serve`."""

import argparse

from stapes.server.flags import add_arguments, settings_from

__all__ = ["add_arguments", "run", "settings_from"]


def run(options: argparse.Namespace) -> None:
    settings = settings_from(options)
    from stapes.server.process.launch import serve

    serve(settings)
