"""What both command lines share: flags from a function's signature, and mistakes as one line without a traceback."""

import argparse
import ctypes
import gc
import inspect
import io
import logging
import platform
import runpy
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from .errors import MissingExtra, UserError


class Command(NamedTuple):
    """A function, named as text so that only the command that runs pays for its imports.

    If it has the parameters `recipe` and `config`, its module's `recipes[recipe]` gives the defaults of `config`.
    """

    module: str
    function: str
    summary: str
    recipes: str = "RECIPES"


def run_command(program: str, commands: Mapping[str, Command], argv: Sequence[str] | None = None) -> None:
    whole_process, argv = argv is None, list(sys.argv[1:] if argv is None else argv)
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
    endings = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # One that is ignored, as SIGHUP is under nohup, stays so.
    handled = [ending for ending in endings if signal.getsignal(ending) == signal.SIG_DFL]
    try:
        for ending in handled:
            signal.signal(ending, stop_as_ctrl_c_does)
        if whole_process:
            import_for_good(commands[name].module)
        call(f"{program} {name}", commands[name], argv[1:])
    except KeyboardInterrupt as stop:
        with suppress(OSError):  # after SIGHUP there may be no terminal
            print(f"{program}: stopped.", *getattr(stop, "__notes__", []), file=sys.stderr)
        raise SystemExit(128 + (stop.args[0] if stop.args else signal.SIGINT)) from None
    except (UserError, MissingExtra, OSError, FloatingPointError) as error:
        print(f"{program}: error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    finally:
        for ending in handled:
            signal.signal(ending, signal.SIG_DFL)


def stop_as_ctrl_c_does(number: int, _frame: FrameType | None) -> None:
    raise KeyboardInterrupt(number)


def call(program: str, command: Command, argv: list[str]) -> None:
    import torch
    import tyro

    parser = argparse.ArgumentParser(prog=program, add_help=False, allow_abbrev=False)
    parser.add_argument("--import", action="append", default=[], dest="imports")
    known, argv = parser.parse_known_args(argv)
    for name in known.imports:
        import_users_code(name)

    module = import_module(command.module)
    function = getattr(module, command.function)
    description = inspect.cleandoc(function.__doc__).partition("Args:")[0].strip()  # the flags show the rest
    description += "\n\n--import MODULE_OR_FILE first runs your own Python, to register a graph or a loss."
    if {"recipe", "config"} <= function.__annotations__.keys():
        recipes = getattr(module, command.recipes)
        parser.add_argument("--recipe", choices=list(recipes), default="default")
        function = partial(function, config=recipes[parser.parse_known_args(argv)[0].recipe])
    markers = (tyro.conf.OmitArgPrefixes, tyro.conf.FlagCreatePairsOff)
    try:
        tyro.cli(function, prog=program, description=description, args=argv, config=markers)
    except (MemoryError, RuntimeError) as error:  # the CPU's allocator has no exception of its own
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
            raise UserError("the device ran out of memory; choose a smaller --batch or --size") from None
        raise
    except KeyboardInterrupt as stop:
        if "resume" in inspect.signature(function).parameters:
            stop.add_note("To go on from here, run the same command with --resume.")
        raise


def import_users_code(name: str) -> None:
    """A .py file, or a module that is installed or lies in the current folder. A file's neighbours can be imported."""
    file = Path(name).absolute()
    sys.path.append(str(file.parent if file.suffix == ".py" else Path.cwd()))
    if file.suffix == ".py" and file.is_file():
        runpy.run_path(str(file), run_name=file.stem)
    elif name.replace(".", "_").isidentifier() and find_spec(name.partition(".")[0]) and file.suffix != ".py":
        import_module(name)
    else:
        raise UserError(f"--import: there is no file or module {name}")


def import_for_good(module: str) -> None:
    """Keep the garbage collector off all that an import makes. Searching torch's objects takes a second of each run."""
    gc.disable()
    import_module(module)
    gc.freeze()
    gc.enable()


def keep_freed_memory() -> None:
    """Stop glibc from handing large blocks back to the system, only to fault them in again on the next step.

    It changes the whole process, so the command lines call it and the library never does.
    """
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max = -1, -4  # from malloc.h
        ctypes.CDLL(None).mallopt(m_mmap_max, 0)
        ctypes.CDLL(None).mallopt(m_trim_threshold, 2**31 - 1)
