"""What both command lines share: flags from a function's signature, and mistakes as one line without a traceback."""

import argparse
import ctypes
import inspect
import io
import logging
import platform
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import NamedTuple


class Command(NamedTuple):
    """A function, named as text so that only the command that runs pays for its imports.

    If it has the parameters `recipe` and `config`, its module's `RECIPES[recipe]` gives the defaults of `config`.
    """

    module: str
    function: str
    summary: str


def run_command(program: str, commands: Mapping[str, Command], argv: Sequence[str] | None = None) -> None:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog=program, epilog=f"`{program} COMMAND --help` lists a command's flags.")
    names = parser.add_subparsers(dest="name", metavar="COMMAND", required=True)
    for name, command in commands.items():
        names.add_parser(name, help=command.summary)
    name = parser.parse_args(argv[:1]).name

    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding may lack the letters of a class's name
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    for package in ("yolo_lite", "boltnet"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        call(f"{program} {name}", commands[name], argv[1:])
    except KeyboardInterrupt as stop:
        print(f"{program}: stopped.", *getattr(stop, "__notes__", []), file=sys.stderr)
        raise SystemExit(130) from None
    except (ValueError, OSError, FloatingPointError, ModuleNotFoundError) as error:
        print(f"{program}: error: {error}", file=sys.stderr)
        raise SystemExit(1) from None


def call(program: str, command: Command, argv: list[str]) -> None:
    import torch
    import tyro

    module = import_module(command.module)
    function = getattr(module, command.function)
    description = inspect.cleandoc(function.__doc__).partition("Args:")[0].strip()  # the flags show the rest
    if {"recipe", "config"} <= function.__annotations__.keys():
        parser = argparse.ArgumentParser(prog=program, add_help=False, allow_abbrev=False)
        parser.add_argument("--recipe", choices=list(module.RECIPES), default="default")
        function = partial(function, config=module.RECIPES[parser.parse_known_args(argv)[0].recipe])
    markers = (tyro.conf.OmitArgPrefixes, tyro.conf.FlagCreatePairsOff)
    try:
        tyro.cli(function, prog=program, description=description, args=argv, config=markers)
    except torch.OutOfMemoryError:
        raise ValueError("the device ran out of memory; choose a smaller --batch or --size") from None
    except KeyboardInterrupt as stop:
        if "resume" in inspect.signature(function).parameters:
            stop.add_note("To go on from the last finished epoch, run the same command with --resume.")
        raise


def keep_freed_memory() -> None:
    """Stop glibc from handing large blocks back to the system, only to fault them in again on the next step.

    It changes the whole process, so the command lines call it and the library never does.
    """
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max = -1, -4  # from malloc.h
        ctypes.CDLL(None).mallopt(m_mmap_max, 0)
        ctypes.CDLL(None).mallopt(m_trim_threshold, 2**31 - 1)
