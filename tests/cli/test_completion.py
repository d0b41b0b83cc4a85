import os
import re
import shutil
import subprocess
import sysconfig

import pytest
from click.shell_completion import ShellComplete
from click.testing import CliRunner

from gazeprep.cli import main


def complete(line):
    *words, typed = line.split(" ")
    return ShellComplete(main, {}, "gazeprep", "_GAZEPREP_COMPLETE").get_completions(words, typed)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ex", "experiment export-model export"),
        ("contact a", "attention"),
        ("build gaze", "gaze360 gazecapture"),
        ("synth m", "mpii"),
        ("build mpii --codec ", "lz4 zstd jpeg"),
        ("build xgaze --anno", "--annotations"),
        ("build xgaze --annotations ", "official updated"),
        ("check eyediap --protocol pal", "palmero-cs palmero-ft"),
        ("build --size 64 mpii --protocol ", "crop-paper"),
        ("build mpii --size 64 --size 32 --squ", "--square"),
    ],
)
def test_names_and_choices(line, expected):
    assert [item.value for item in complete(line)] == expected.split()


@pytest.mark.parametrize(
    "line", ["info m", "build mpii --raw m", "build mpii --like m", "check custom --screen m", "train a.zarr m"]
)
def test_paths_are_left_to_the_shell(line):
    assert [item.type for item in complete(line)] == ["file"]


# What each shell does when Tab is pressed after "gazeprep build ey".
PRESS_TAB = {
    "bash": 'COMP_WORDS=(gazeprep build ey); COMP_CWORD=2; _gazeprep_completion gazeprep; echo "${COMPREPLY[@]}"',
    "zsh": 'words=(gazeprep build ey); CURRENT=3; compadd() { echo "${(P)@[-1]}"; }; _gazeprep_completion',
    "fish": 'complete --do-complete "gazeprep build ey"',
}


@pytest.mark.parametrize("shell", PRESS_TAB)
def test_the_line_in_the_help_sets_up_a_real_shell(shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    (setup,) = re.findall(rf".*={shell}_source.*", CliRunner().invoke(main, ["--help"]).output)
    if shell == "zsh":
        setup = f"autoload compinit; compinit -D -u\n{setup}"
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "HOME": str(tmp_path)}
    assert (
        subprocess.check_output([shell, "-c", f"{setup}\n{PRESS_TAB[shell]}"], env=environment, text=True)
        == "eyediap\n"
    )
