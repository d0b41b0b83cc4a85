"""How `--help` is laid out: commands and options in sections, and examples at the end."""

import inspect
from collections.abc import Mapping
from typing import Any

import click

_UNBREAKABLE_HYPHEN = "\N{NON-BREAKING HYPHEN}"


class _Formatter(click.HelpFormatter):
    """Wraps lines at spaces only. Click would also break `--drop-missing` or a protocol's name at a hyphen."""

    def write_text(self, text: str) -> None:
        super().write_text(text.replace("-", _UNBREAKABLE_HYPHEN))

    def write_dl(self, rows: Any, col_max: int = 24, col_spacing: int = 2) -> None:
        rows = [(term, meaning.replace("-", _UNBREAKABLE_HYPHEN)) for term, meaning in rows]
        super().write_dl(rows, col_max, col_spacing)

    def getvalue(self) -> str:
        return super().getvalue().replace(_UNBREAKABLE_HYPHEN, "-")


class _Context(click.Context):
    formatter_class = _Formatter


class Command(click.Command):
    """A command whose summary is the first line of its docstring, never cut short.

    Args:
        examples: Command lines and comments, which end its help.
        sections: For each heading, the options under it, as they are typed and separated by spaces. The options that
            no section names follow under a heading of their own.
    """

    context_class = _Context

    def __init__(self, *args: Any, examples: str = "", sections: Mapping[str, str] = {}, **settings: Any):
        super().__init__(*args, **settings)
        self.short_help = inspect.cleandoc(self.help or "").partition("\n")[0]
        self.examples = inspect.cleandoc(examples)
        self.sections = sections

    def option_sections(self) -> Mapping[str, str]:
        """The sections of its options."""
        return self.sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the options, section by section."""
        options = [it for it in self.get_params(ctx) if isinstance(it, click.Option)]
        records = {it.opts[0]: record for it in options if (record := it.get_help_record(ctx))}
        sections = self.option_sections()
        for heading, flags in sections.items():
            write_section(formatter, heading, [records.pop(flag) for flag in flags.split() if flag in records])
        write_section(formatter, "Other options" if sections else "Options", list(records.values()))

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the examples."""
        with formatter.section("Examples"):
            formatter.write_text("\b\n" + self.examples)  # \b keeps click from wrapping them


class Group(Command, click.Group):
    """A group of commands. Its `sections` name commands instead of options, in the order of the work."""

    command_class = Command

    def list_commands(self, ctx: click.Context) -> list[str]:
        """The commands' names, in the order of the sections."""
        return [name for names in self.sections.values() for name in names.split()]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the commands, section by section, and then the group's own options."""
        width = max(map(len, self.commands))
        for heading, names in self.sections.items():
            rows = [(name.ljust(width), self.commands[name].get_short_help_str()) for name in names.split()]
            write_section(formatter, heading, rows)
        click.Command.format_options(self, ctx, formatter)


def write_section(formatter: click.HelpFormatter, heading: str, rows: list[tuple[str, str]]) -> None:
    """Write a heading and its list of terms and meanings, unless the list is empty."""
    if rows:
        with formatter.section(heading):
            formatter.write_dl(rows)
