"""What the command line takes from the datasets' manifests: their names, their protocols and their own options."""

from collections.abc import Mapping
from functools import cached_property

import click

from gazeprep.cli.help import Command, write_section
from gazeprep.cli.options import flag_for
from gazeprep.datasets.manifest import dataset_options, installed_manifests, installed_readers


class CommandWithDatasetFiles(Command):
    """A command that also takes those of the datasets' own options that name a file, which no store keeps."""

    option_type: str | None = "path"

    @cached_property
    def _own_options(self) -> list[click.Parameter]:  # on first use, so that other commands read no manifest
        flags = (flag_for(name, it.declaration()) for name, it in dataset_options(self.option_type).items())
        return [click.Option([flag], **settings) for flag, settings in flags]

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        """The command's parameters, with the datasets' options before `--help`."""
        *common, help_option = super().get_params(ctx)
        return [*common, *self._own_options, help_option]

    def option_sections(self) -> Mapping[str, str]:
        """The command's sections, and one for each dataset."""
        sections = dict(self.sections)
        for dataset, manifest in installed_manifests().items():
            sections[f"Only for {dataset}"] = " ".join("--" + name.replace("_", "-") for name in manifest.options)
        return sections


class DatasetCommand(CommandWithDatasetFiles):
    """A command that reads a dataset. It takes all the datasets' own options, and its help lists the datasets."""

    option_type = None

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the datasets with their protocols, and then the options."""
        described = dict.fromkeys(installed_readers(), "A plug-in without a readable manifest.")
        for dataset, manifest in installed_manifests().items():
            protocols = (f"{it} (default)" if it == manifest.default_protocol else it for it in manifest.protocols)
            described[dataset] = f"{manifest.title}. Protocols: {', '.join(protocols)}."
        write_section(formatter, "Datasets", list(described.items()))
        super().format_options(ctx, formatter)


def _complete_dataset(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    return [name for name in installed_readers() if name.startswith(typed)]


dataset_argument = click.argument("dataset", shell_complete=_complete_dataset)
