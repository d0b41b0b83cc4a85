"""Checking the numbers that datasets, samplers and loaders are given."""

from gazeprep.errors import UsageError


def require_at_least(least: int, **arguments: int | None) -> None:
    """Raise a UsageError that names the first of the `arguments` that is below `least`. None always passes."""
    for name, value in arguments.items():
        if value is not None and value < least:
            raise UsageError(f"{name} is {value}; it must be at least {least}")
