"""The command line. It holds no logic: each command is one library call, imported when the command runs."""

import io
import logging
import pkgutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from gazeprep import __version__
from gazeprep.cli.help import Group
from gazeprep.cli.repeats import GroupRefusingRepeats
from gazeprep.errors import GazeprepError, UsageError

_EXTRAS = {"torch": "train", "timm": "train", "roma": "train", "onnxscript": "train", "sklearn": "train", "s3fs": "s3"}
_COMPLETION = """\
To complete commands with the Tab key, add the line for your shell to its start-up file, after the line that activates
gazeprep's environment:

\b
  eval "$(_GAZEPREP_COMPLETE=bash_source gazeprep)"  # ~/.bashrc
  eval "$(_GAZEPREP_COMPLETE=zsh_source gazeprep)"   # ~/.zshrc
  _GAZEPREP_COMPLETE=fish_source gazeprep | source   # config.fish
"""


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which schedulers send when a job's time is up."""


@contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    """SIGTERM unwinds the command, so that it removes its scratch files and locks."""

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second one must not cut the cleaning short
        raise _Terminated

    if threading.current_thread() is not threading.main_thread():  # only that one may set a handler
        yield
        return
    previous = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    except _Terminated:
        raise SystemExit(128 + signal.SIGTERM) from None
    finally:
        signal.signal(signal.SIGTERM, previous)


class _Commands(Group, GroupRefusingRepeats):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_epilog(ctx, formatter)
        with formatter.section("Shell completion"):
            formatter.write_text(_COMPLETION)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _sigterm_as_ctrl_c():
                return super().invoke(ctx)
        except UsageError as error:
            raise click.UsageError(str(error)) from error
        except BrokenPipeError:
            raise  # click ends quietly on this one
        except (GazeprepError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except ModuleNotFoundError as error:
            package = (error.name or "").partition(".")[0]
            if package not in _EXTRAS:
                raise
            raise click.ClickException(
                f'this command needs {package}. Install it with: pip install "gazeprep[{_EXTRAS[package]}]"'
            ) from error


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), err=True)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    sections={
        "Try it without data": "demo synth",
        "Build a store": "check build convert fetch",
        "Look at a store": "ls info report verify",
        "Train and score": "train evaluate score experiment",
        "Use a model": "predict export-model contact",
        "Share a store": "pack pull diff export",
    },
    examples="""
        gazeprep demo
        gazeprep build mpii --raw MPIIFaceGaze.zip --out mpii.zarr
        gazeprep train mpii.zarr --out runs/first --fold 0
        gazeprep evaluate runs/first mpii.zarr
    """,
)
@click.version_option(__version__)
def main() -> None:
    """Turn raw gaze datasets into verified Zarr stores, and train on them.

    A store holds the face images and labels of one dataset, in the same form for every dataset. Run
    `gazeprep COMMAND --help` for a command's options and examples. Results go to standard output, and progress to
    standard error. The exit status is 0 on success, 1 on failure, 2 if the command line is wrong, and 143 on SIGTERM.
    """
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows cannot encode most scripts
    logger = logging.getLogger("gazeprep")
    logger.handlers = [_Stderr()]
    logger.setLevel(logging.INFO)


for _module in pkgutil.iter_modules(__path__):
    for _command in getattr(import_module(f"{__name__}.{_module.name}"), "COMMANDS", ()):
        main.add_command(_command)
