"""A Griffe extension, which completes the docstrings that mkdocstrings reads from the source files."""

import re
from pkgutil import resolve_name

import griffe

SHARED_ENTRY = re.compile(r"^    (\w+(?:, \**\w+)+)(: .*(?:\n     +.*)*)", re.MULTILINE)
CODE_OR_PLACEHOLDER = re.compile(r"(`+)[^`]*\1|<(\w+)>")


class CompleteDocstrings(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if not obj.docstring:
            return
        text = SHARED_ENTRY.sub(one_entry_per_name, obj.docstring.value)
        # Griffe runs no decorator. Importing the functions instead would take long, since they import torch.
        for decorator in reversed(getattr(obj, "decorators", [])):
            if decorator.callable_path.endswith(".document"):
                text = resolve_name(decorator.callable_path.removesuffix(".document")).added_to(text)
        # A browser would take "<dataset>" for a tag, and hide it.
        obj.docstring.value = CODE_OR_PLACEHOLDER.sub(lambda it: f"&lt;{it[2]}>" if it[2] else it[0], text)

    def on_class_members(self, *, cls, **_):
        """Gather the fields and the briefly described properties in the class's section "Attributes"."""
        if not cls.docstring:
            return
        text, entries = cls.docstring.value, ""
        for name, attribute in cls.attributes.items():
            meaning = meaning_of(attribute)
            if meaning is None or "\n" in meaning or name.startswith("_") or f"\n    {name}: " in text:
                continue
            entries += f"\n    {name}: {meaning}"
            attribute.docstring = None  # so that it gets no heading of its own
        if entries:
            section = re.search(r"\nAttributes:(\n    .*)+", text)
            end = section.end() if section else len(text)
            cls.docstring.value = text[:end] + ("" if section else "\n\nAttributes:") + entries + text[end:]


def one_entry_per_name(match):
    """Google style has no entry for several arguments, such as "split, subjects: The rows"."""
    return "\n".join(f"    {name}{match[2]}" for name in match[1].split(", "))


def meaning_of(attribute):
    """From its docstring, from its declaration as an option, or from the comment that ends its line. None hides it."""
    if attribute.docstring:
        return attribute.docstring.value
    if str(attribute.value).startswith("option("):
        declared = resolve_name(attribute.parent.path).declared()[attribute.name]
        attribute.value = repr(declared.default)  # for the class's signature
        return declared.describe_with_default()
    if "property" in attribute.labels or attribute.source.startswith("self."):
        return None
    comment = re.sub(r"^(noqa|type:).*", "", attribute.source.splitlines()[0].partition("  # ")[2])
    if not attribute.annotation:  # a constant, such as a member of an enumeration
        return f"`{attribute.value}`. {comment}"
    return comment
