"""Declaring an option once. Checks, command-line flags and documentation are all derived from the declaration."""

import difflib
import inspect
import re
import typing
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, NamedTuple, Self, TypeVar

import msgspec

from gazeprep.errors import UsageError

Function = TypeVar("Function", bound=Callable[..., Any])
_IN_WORDS = {bool: "true or false", str: "text", float: "a number", int: "a whole number"}


class Option(NamedTuple):
    """All that is declared of an option, apart from its name."""

    default: Any
    help: str
    choices: Collection[Any] = ()
    limits: tuple[float, float] | None = None  # the least and the greatest value
    metavar: str | None = None  # what stands for its value in `--help`
    parse: Callable[[Any], Any] | None = None  # checks and converts a value, where its type alone cannot
    default_in_words: str = ""  # what happens without it, where `default` alone does not say
    type: Any = str  # taken from the field's annotation

    @property
    def plain_type(self) -> Any:
        """The type in which a command line gives it: bool, str, float or int."""
        return next((kind for kind in _IN_WORDS if kind in (self.type, *typing.get_args(self.type))), str)

    def checked(self, name: str, value: Any) -> Any:
        """The value in its declared type. Raises UsageError if it does not fit."""
        if value is None and self.default is None:
            return None
        try:
            # NumPy's scalars have `item`, and msgspec takes only Python's own.
            plain = value.item() if hasattr(value, "item") else value
            value = self.parse(plain) if self.parse else msgspec.convert(plain, self.type)
        except (msgspec.ValidationError, TypeError):
            raise UsageError(f"{name} is {value!r}; it must be {_IN_WORDS[self.plain_type]}") from None
        if self.choices and value not in self.choices:
            raise UsageError(f"{name} is {value!r}; choose from {', '.join(map(str, self.choices))}")
        if self.limits and not self.limits[0] <= value <= self.limits[1]:
            raise UsageError(f"{name} is {value}; it must lie between {self.limits[0]:.10g} and {self.limits[1]:.10g}")
        return value

    def describe(self) -> str:
        """The help, with the limits unless they are merely those of its type."""
        if not self.limits or self.limits[1] >= 2**31 - 1:
            return self.help
        return "{} From {:.10g} to {:.10g}.".format(self.help, *self.limits)

    def describe_with_default(self) -> str:
        """The help for a reference page: with the limits, the choices and the default, as Python writes them."""
        choices = f" One of {', '.join(map(repr, self.choices))}." if self.choices else ""
        return f"{self.describe()}{choices} Default: {self.default_in_words or repr(self.default)}."


def option(default: Any, help: str, **more: Any) -> Any:
    """Declare a field of an `Options` dataclass. `more` are further fields of `Option`."""
    return field(default=default, metadata={Option: Option(default, help, **more)})


@dataclass(frozen=True)
class Options:
    """The base of dataclasses whose fields are declared with `option`. Making one checks them."""

    def __post_init__(self) -> None:
        for name, declared in self.declared().items():
            object.__setattr__(self, name, declared.checked(name, getattr(self, name)))

    @classmethod
    @cache
    def declared(cls) -> dict[str, Option]:
        """The options by name."""
        types = typing.get_type_hints(cls)
        return {it.name: it.metadata[Option]._replace(type=types[it.name]) for it in fields(cls) if it.metadata}

    @classmethod
    def of(cls, values: Mapping[str, Any], others: Collection[str] = ()) -> Self:
        """From keyword arguments, where None stands for the default. Names among `others` are passed over."""
        known = [*cls.declared(), *others]
        for name in values.keys() - set(known):
            meant = "".join(f"; did you mean {match}?" for match in difflib.get_close_matches(name, known, 1))
            raise UsageError(f"there is no option {name}{meant}")
        return cls(**{name: values[name] for name in cls.declared() if values.get(name) is not None})

    @classmethod
    def document(cls, function: Function) -> Function:
        """A decorator that lists these options in the docstring of a function that takes them as keywords."""
        function.__doc__ = cls.added_to(function.__doc__ or "")
        return function

    @classmethod
    def added_to(cls, docstring: str) -> str:
        """The docstring with these options in its section "Keyword Args", which follows the other arguments."""
        text = inspect.cleandoc(docstring)
        results = re.search(r"\n\n(Returns|Yields|Raises|Attributes|Examples?):\n", text)
        end = results.start() if results else len(text)
        heading = "" if "\nKeyword Args:\n" in text else "\n\nKeyword Args:"
        unlisted = {name: it for name, it in cls.declared().items() if f"\n    {name}: " not in text[:end]}
        entries = "".join(f"\n    {name}: {it.describe_with_default()}" for name, it in unlisted.items())
        return text[:end] + heading + entries + text[end:]
