"""`stapes serve`."""

import argparse
import dataclasses
import os
import typing
from typing import Any

from stapes.cli import model_options, refine_options
from stapes.errors import OptionError
from stapes.sessions.settings import Settings

_GROUPS = {
    "models": "models",
    "host": "listening",
    "api_keys": "access",
    "secret": "restarts",
    "max_streams": "limits",
    "log_level": "logs",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "A variable of a repeatable flag takes a list with commas."
    for setting in dataclasses.fields(Settings):
        if setting.name in _GROUPS:
            group = parser.add_argument_group(_GROUPS[setting.name])
        if setting.metadata:
            flag, details = _flag(setting)
            group.add_argument(flag, dest=setting.name, **details)
    model_options.add_arguments(parser, model=False)
    refine_options.add_arguments(parser)


def run(options: argparse.Namespace) -> None:
    settings = settings_from(options)
    from stapes.server.process.launch import serve

    serve(settings)


def settings_from(options: argparse.Namespace) -> Settings:
    """A flag outranks its variable, also where it repeats."""
    values: dict[str, Any] = {}
    for setting in dataclasses.fields(Settings):
        value = getattr(options, setting.name, None)
        if value is None and setting.metadata:
            value = _from_environment(setting)
        if value is not None:
            values[setting.name] = tuple(value) if isinstance(value, list) else value
    return Settings(**values)


def _flag(setting: dataclasses.Field[Any]) -> tuple[str, dict[str, Any]]:
    kind, summary = _kind(setting), setting.metadata["help"]
    if setting.default not in (None, (), False):
        shown = f"{setting.default:g}" if kind is float else setting.default
        summary += f" (default: {shown})"
    details: dict[str, Any] = {"help": f"{summary} [{_variable(setting)}]", "default": None}
    if kind is bool:
        details["action"] = "store_true"
    else:
        details |= {"metavar": setting.metadata["metavar"], "type": kind}
        details["action"] = "append" if setting.default == () else "store"
    return f"--{_name(setting)}", details


def _from_environment(setting: dataclasses.Field[Any]) -> Any:
    variable, kind = _variable(setting), _kind(setting)
    if not (text := os.environ.get(variable, "").strip()):
        return None
    if setting.default == ():
        return [part.strip() for part in text.split(",")]
    # Kubernetes sets this for every pod beside a Service that is named `stapes`.
    if variable.endswith("_PORT") and text.startswith("tcp://"):
        return None
    try:
        if kind is bool:
            return ("false", "true", "0", "1", "no", "yes").index(text.lower()) % 2 == 1
        return kind(text)
    except ValueError:
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise OptionError(f"{variable} must be {wanted}, not {text!r}") from None


def _kind(setting: dataclasses.Field[Any]) -> Any:
    return (*typing.get_args(setting.type), setting.type)[0]


def _name(setting: dataclasses.Field[Any]) -> str:
    return str(setting.metadata["flag"] or setting.name.replace("_", "-"))


def _variable(setting: dataclasses.Field[Any]) -> str:
    return "STAPES_" + _name(setting).upper().replace("-", "_")
