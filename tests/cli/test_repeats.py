import click
import pytest
from click.testing import CliRunner

from gazeprep.cli import main


def options_of(command, path=()):
    yield from ((path, option) for option in command.params if isinstance(option, click.Option))
    for name, inner in getattr(command, "commands", {}).items():
        yield from options_of(inner, (*path, name))


def test_every_option_with_a_value_is_refused_twice_unless_it_keeps_both():
    seen = set()
    for path, option in options_of(main):
        if not option.is_flag:
            name = option.opts[0]
            result = CliRunner().invoke(main, [*path, name, "1", f"{name}=2", "--help"])
            assert (f"{name} is given 2 times" in result.output) != option.multiple, (path, name)
            assert result.exit_code == (0 if option.multiple else 2)
            seen.add((path[0], name))
    assert seen >= {("build", "--raw"), ("contact", "--train"), ("contact", "--out")}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("build mpii --subjects p00 --subjects p01", "Give it once, with commas between the values."),
        ("train a.zarr --out run --pretrained --no-pretrained", "--pretrained/--no-pretrained is given 2 times"),
        ("info a.zarr --json --json", "a.zarr does not exist"),
        ("build mpii --raw --raw", "--raw does not exist"),
        ("build mpii --nonsense", "No such option"),
    ],
)
def test_lists_flags_and_other_faults(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in CliRunner().invoke(main, words.split()).output
