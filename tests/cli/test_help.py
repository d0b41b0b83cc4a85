import re
import shlex
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

import gazeprep
from gazeprep.cli import main
from gazeprep.cli.options import given
from gazeprep.datasets.manifest import dataset_options, installed_readers
from gazeprep.options import BuildOptions


def commands_below(group, path=()):
    for name, command in getattr(group, "commands", {}).items():
        yield (*path, name), command
        yield from commands_below(command, (*path, name))


COMMANDS = {(): main, **dict(commands_below(main))}
every_command = pytest.mark.parametrize("path", COMMANDS, ids=" ".join)


def help_of(*path):
    result = CliRunner().invoke(main, [*path, "--help"], prog_name="gazeprep", terminal_width=78)
    assert result.exit_code == 0, result.output
    return result.output


def options_of(command):
    return [
        it for it in command.get_params(click.Context(command, **main.context_settings)) if isinstance(it, click.Option)
    ]


@pytest.mark.parametrize("path", [(), ("contact",)])
def test_a_group_lists_each_command_once_with_a_whole_summary_on_one_line(path):
    for name, command in COMMANDS[path].commands.items():
        (summary,) = re.findall(rf"^  {name}  +(.*)$", help_of(*path), re.MULTILINE)
        assert summary == command.callback.__doc__.splitlines()[0]
        assert re.fullmatch(r"[A-Z][^.]*\.", summary)


@every_command
def test_the_examples_parse(path):
    examples = help_of(*path).partition("\nExamples:\n")[2].partition("\n\n")[0]
    lines = [words for line in examples.splitlines() if (words := shlex.split(line, comments=True))]
    assert lines
    for words in lines:
        assert words[: len(path) + 1] == ["gazeprep", *path]
        command, rest = main, words[1:]
        while isinstance(command, click.Group):
            command = command.commands[rest.pop(0)]
        values = command.make_context(command.name, rest).params
        assert values.get("dataset", "mpii") in installed_readers()
        if command.name == "build":
            BuildOptions.of(given(values), ["dataset", "raw", "out", "as_json", *dataset_options()]).recipe("mpii")


@every_command
def test_each_option_is_listed_once_and_says_what_happens_without_it(path):
    text = help_of(*path)
    assert text.isascii()
    for option in options_of(COMMANDS[path]):
        flag = option.opts[0]
        assert len(re.findall(rf"^  {flag}[,\s]", text, re.MULTILINE)) == 1, flag
        is_switch = option.is_flag and not option.secondary_opts
        _, meaning = option.get_help_record(click.Context(COMMANDS[path]))
        assert is_switch or re.search(r"\[(default: .+|required|.*need.*)\]$", meaning), flag


@pytest.mark.parametrize(
    "path", [path for path, it in COMMANDS.items() if not isinstance(it, click.Group)], ids=" ".join
)
def test_sections_name_real_options_and_keep_the_lists_short(path):
    command = COMMANDS[path]
    assert set(" ".join(command.sections.values()).split()) <= {it.opts[0] for it in options_of(command)}
    for section in help_of(*path).split("\n\n"):
        assert len(re.findall(r"^  -", section, re.MULTILINE)) <= 9, section


@pytest.mark.parametrize("command", ["build", "check"])
def test_datasets_are_listed_with_their_protocols_and_options(command):
    text = " ".join(help_of(command).split())
    assert "mpii MPIIFaceGaze. Protocols: crop-paper (default)." in text
    assert "Protocols: supplement (default), itracker, faze, faze-last-500." in text
    assert " faces-front-40-pitch-yaw, " in text
    assert "Only for xgaze: --annotations [official|updated]" in text


def test_help_imports_nothing_heavy():
    code = f"""
import sys
from gazeprep.cli import main
for path in {list(COMMANDS)}:
    main([*path, "--help"], standalone_mode=False)
print(sorted({{"numpy", "cv2", "dask", "torch", "zarr"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("\n[]\n")


def test_a_missing_extra_gives_the_command_that_installs_it():
    code = "import sys; sys.modules['torch'] = None; from gazeprep.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "export-model", "run", "a.onnx"], capture_output=True, text=True)
    assert done.stderr == 'Error: this command needs torch. Install it with: pip install "gazeprep[train]"\n'


def test_a_functions_help_lists_its_options_before_its_result():
    arguments, result = gazeprep.convert.__doc__.split("\nReturns:\n")
    assert re.search(r"^    codec: .* One of 'lz4', 'zstd', 'jpeg'\. Default: the store's codec\.$", arguments, re.M)
    assert "codec" not in result
