"""A MkDocs hook, which fills the three generated pages: the command line, the Python API and the dataset readers."""

import ast
import logging
import re
import textwrap
from pathlib import Path

import click
import griffe

from gazeprep.cli import main
from gazeprep.cli.options import flag_for
from gazeprep.datasets.manifest import installed_manifests

log = logging.getLogger("mkdocs.hooks.pages")
ROOT = Path(__file__).resolve().parents[2]

# The sections of the API page. The classes that these return need no entry: they follow at the end of the section.
API = {
    "Build a store": "check build convert fetch pipeline.cluster.local_cluster",
    "Read a store": "open_store Store folds info verify report list_stores status.Status store.attributes.Attributes",
    "Load samples in PyTorch": "GazeDataset JitteredCrops Clips MultiView ShardSampler Loader",
    "Train": "train experiment training.inference.infer training.checkpoint.build_options",
    "Score": "evaluate score fold_table",
    "Apply a model": "predict Predictor Preprocessor export_model",
    "Share and export": "pack pull diff export store.zarr_jpeg.JpegCodec",
    "Eye contact": """contact.fit contact.predict contact.evaluate contact.attention contact.EyeContactDetector
        contact.Timeline contact.Settings contact.GlanceRule contact.plane_points contact.origin_from_box""",
    "Geometry": "crop_rotation point_of_gaze geometry",
    "Synthetic data": "demo synthesize synth synth.recordings",
    "Add a dataset or a detector": """datasets.release datasets.table datasets.account datasets.text_tables
        datasets.sample_lists datasets.calibration_files.read_calibration datasets.manifest
        datasets.calibration_files.read_calibration detect.detector.Detector""",
    "Errors": "GazeprepError errors.UsageError errors.StoreError contact.NoContactCluster",
}
INTERNAL = ("gazeprep.detect.tracking.", "gazeprep.media.", "gazeprep.views.")  # classes that are not shown


def on_page_markdown(markdown, page, **_):
    generators = {"reference/cli.md": cli_page, "reference/api.md": api_page, "reference/readers.md": readers_page}
    if generate := generators.get(page.file.src_uri):
        return "\n\n".join([markdown, *generate()])
    return without_links_to_the_checkout(markdown, Path(page.file.abs_src_path).parent)


def without_links_to_the_checkout(markdown, folder):
    """A link to a file outside docs/, such as an example, keeps only its text, since the site lacks that file."""

    def replace(link):
        target = (folder / link["path"]).resolve()
        return link["text"] if target.exists() and not target.is_relative_to(ROOT / "docs") else link[0]

    return re.sub(r"(?<!!)\[(?P<text>[^]]+)\]\((?P<path>\.\./[^)#]+)[^)]*\)", replace, markdown)


def escaped(text):
    """Plain text as Markdown. What stands in backticks stays code."""
    return re.sub(r"(`[^`]*`)|([*_|\[\]])", lambda it: it[1] or "\\" + it[2], text).replace("<", "&lt;")


def bullets(rows):
    return "\n".join(f"- {term} – {escaped(meaning)}" for term, meaning in rows)


def table(headings, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in [headings, ["---"] * len(headings), *rows])


class MarkdownHelp(click.HelpFormatter):
    """Lets a command write its `--help` as Markdown."""

    def write_usage(self, prog, args="", prefix=None):
        self.write(f"```text\n{prog} {args}\n```\n\n")

    def write_heading(self, heading):
        self.write(f"\n**{heading}**\n\n")

    def write_text(self, text):
        for paragraph in text.split("\n\n"):
            if paragraph.startswith("\b"):  # click's mark for lines that it must not wrap
                self.write(f"```sh\n{textwrap.dedent(paragraph[2:])}\n```\n\n")
            else:
                self.write(escaped(paragraph) + "\n\n")

    def write_dl(self, rows, col_max=30, col_spacing=2):
        self.write(bullets((f"`{term.strip()}`", meaning) for term, meaning in rows) + "\n\n")


def cli_page(command=main, parent=None):
    context = click.Context(command, parent, info_name=command.name if parent else "gazeprep", **main.context_settings)
    formatter = MarkdownHelp()
    command.format_help(context, formatter)
    yield f"{'###' if parent and parent.parent else '##'} {context.command_path}"
    yield formatter.getvalue()
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from cli_page(command.commands[name], context)


def api_page():
    package = griffe.load("gazeprep", search_paths=[ROOT])
    listed = {}  # by where they are defined, each object and the title of its section
    for title, names in API.items():
        for name in names.split():
            for target in [package[name], *public_members(package[name])]:
                listed.setdefault(target.canonical_path, (target, title))
    for public in [*public_members(package), *public_members(package["contact"])]:
        if public.canonical_path not in listed:
            log.warning("%s is public, but is in no section of the API page. Add it in %s.", public.path, __file__)
    shown = set(listed)
    for title in API:
        targets = [target for target, section in listed.values() if section == title]
        yield f"## {title}"
        yield from (directive(it, it.path.removeprefix("gazeprep.")) for it in targets)
        yield from (directive(result, result.name) for it in targets for result in results_of(it, package, shown))


def public_members(target):
    """The functions and classes of a module, and none of anything else. A package's are those that it imports."""
    if not target.is_module:
        return []
    members = [it for it in target.members.values() if not it.name.startswith("_")]
    if target.is_init_module:
        members = [it for it in members if it.is_alias and it.target_path.startswith("gazeprep.")]
    else:
        members = [it for it in members if not it.is_alias]
    return [it for it in members if it.is_function or it.is_class]


def results_of(target, package, shown):
    """The classes that a function returns or that a class holds, at any depth. Each is added to `shown`."""
    if target.is_module:
        return
    members = [it for name, it in target.members.items() if not name.startswith("_") or name == "__call__"]
    for member in [target, *members]:
        annotation = getattr(member, "annotation", None)
        for part in annotation.iterate() if isinstance(annotation, griffe.Expr) else ():
            path = part.canonical_path if isinstance(part, griffe.ExprName) else ""
            if not path.startswith("gazeprep.") or path.startswith(INTERNAL) or "._" in path:
                continue
            result = package.modules_collection[path]
            if result.is_class and result.canonical_path not in shown:
                shown.add(result.canonical_path)
                yield result
                yield from results_of(result, package, shown)


def directive(target, label):
    members = ", members: false" if target.is_module else ""  # they have directives of their own
    return f"::: {target.path}\n    options: {{toc_label: {label}{members}}}"


def readers_page():
    for name, manifest in installed_manifests().items():
        reader = ROOT / "gazeprep" / "datasets" / name / "reader.py"
        if not reader.exists():  # a plug-in's dataset
            continue
        yield f"## {name}"
        yield ast.get_docstring(ast.parse(reader.read_bytes()))
        yield "### Source and licence"
        facts = {"Download": f"{manifest.url} {manifest.parts}", "Licence": manifest.licence, "Cite": manifest.citation}
        yield bullets((f"**{label}**", text) for label, text in facts.items() if text.strip())
        if manifest.splits:
            yield "### Splits"
            rows = [(f"`{split}`", str(len(subjects))) for split, subjects in manifest.splits.items()]
            yield table(("Split", "Subjects"), rows)
        yield "### Protocols"
        yield table(("Protocol", "Stride", "Cameras", "Folds", "Further rules"), protocol_rows(manifest))
        if manifest.options:
            yield "### Options"
            flags = (flag_for(option, it.declaration()) for option, it in manifest.options.items())
            yield bullets((f"`{flag}`", settings["help"]) for flag, settings in flags)


def protocol_rows(manifest):
    for name, it in manifest.protocols.items():
        default = " (default)" if name == manifest.default_protocol else ""
        rules = "<br>".join(f"`{rule} = {value}`" for rule, value in it.rules.items())
        yield f"`{name}`{default}", str(it.stride), ", ".join(it.cameras) or "all", str(len(it.folds) or "none"), rules
