"""Refusing an option that is given twice, where click would silently keep the last value."""

from collections import Counter

import click


class GroupRefusingRepeats(click.Group):
    """A group whose commands, at any depth, take each single-valued option once."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Find the command as click does, and check its arguments for repeats."""
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _refuse_repeats(command, rest, ctx)
        return name, command, rest


def _refuse_repeats(command: click.Command, args: list[str], parent: click.Context) -> None:
    # Resilient, since all other faults are for the real parsing to report.
    context = click.Context(command, parent, command.name, resilient_parsing=True)
    _, rest, occurrences = command.make_parser(context).parse_args(list(args))
    for option, count in Counter(occurrences).items():
        if count > 1 and isinstance(option, click.Option) and _keeps_one_value(option):
            names = "/".join([*option.opts, *option.secondary_opts])
            advice = ", with commas between the values" if "commas" in (option.help or "") else ""
            raise click.UsageError(f"{names} is given {count} times. Give it once{advice}.", context)
    if isinstance(command, click.Group) and rest and (inner := command.get_command(context, rest[0])):
        _refuse_repeats(inner, rest[1:], context)


def _keeps_one_value(option: click.Option) -> bool:
    is_plain_flag = option.is_flag and not option.secondary_opts  # a second --json loses nothing
    return not (option.multiple or option.count or is_plain_flag)
