"""The command line. It holds no logic: each command is one library call, imported when the command runs."""

import logging
import pkgutil
from importlib import import_module
from typing import Any

import click

from gazeprep import __version__
from gazeprep.cli.repeats import GroupRefusingRepeats
from gazeprep.errors import GazeprepError, UsageError

_EXTRAS = {"torch": "train", "timm": "train", "roma": "train", "safetensors": "train", "sklearn": "train", "s3fs": "s3"}


class _Commands(GroupRefusingRepeats):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UsageError as error:
            raise click.UsageError(str(error)) from error
        except BrokenPipeError:
            raise  # click ends quietly on this one
        except (GazeprepError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except ModuleNotFoundError as error:
            if error.name not in _EXTRAS:
                raise
            raise click.ClickException(
                f"this command needs {error.name}: install gazeprep with its [{_EXTRAS[error.name]}] extra"
            ) from error


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def main() -> None:
    """Turn raw gaze datasets into verified Zarr stores, share them, and train on them."""
    logger = logging.getLogger("gazeprep")
    logger.handlers = [_Stderr()]
    logger.setLevel(logging.INFO)


for _module in pkgutil.iter_modules(__path__):
    for _command in getattr(import_module(f"{__name__}.{_module.name}"), "COMMANDS", ()):
        main.add_command(_command)
