"""A Griffe extension, which completes the docstrings that mkdocstrings reads from the source files."""

import re
from pkgutil import resolve_name

import griffe

from gazeprep._util.options import Options

SHARED_ENTRY = re.compile(r"^    (\w+(?:, \**\w+)+)(: .*(?:\n     +.*)*)", re.MULTILINE)


class CompleteDocstrings(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if not obj.docstring:
            return
        text = SHARED_ENTRY.sub(one_entry_per_name, obj.docstring.value)
        # Griffe runs no decorator. Importing the functions instead would take long, since they import torch.
        for decorator in reversed(getattr(obj, "decorators", [])):
            if decorator.callable_path.endswith(".document"):
                text = resolve_name(decorator.callable_path.removesuffix(".document")).added_to(text)
        obj.docstring.value = text

    def on_class_members(self, *, cls, **_):
        """Describe the fields that are declared with `option`."""
        fields = [it for it in cls.members.values() if str(getattr(it, "value", "")).startswith("option(")]
        for field in fields:
            holder: type[Options] = resolve_name(cls.path)
            declared = holder.declared()[field.name]
            field.value = repr(declared.default)
            field.docstring = griffe.Docstring(declared.describe(), parent=field)


def one_entry_per_name(match):
    """Google style has no entry for several arguments, such as "split, subjects: The rows"."""
    return "\n".join(f"    {name}{match[2]}" for name in match[1].split(", "))
