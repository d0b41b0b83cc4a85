"""Runs the code blocks of a page of the manual, as a reader would type them."""

import re
import shlex
import subprocess
from pathlib import Path

from click.testing import CliRunner

from gazeprep.cli import main

ROOT = Path(__file__).parents[2]
_BLOCK = re.compile(r"^(?:<!-- (file|not run): ([^\n]+) -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run_page(page):
    """Run the page's `sh` and `python` blocks in the current folder, and return what its commands printed.

    `<!-- file: NAME -->` above a block saves it instead, and `<!-- not run: REASON -->` skips it.
    """
    variables, printed = {"__name__": "__main__"}, []
    for mark, name, language, code in _BLOCK.findall(page.read_text(encoding="utf-8")):
        if mark == "file":
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(code, encoding="utf-8")
        elif mark == "not run":
            _check_without_running(language, code, page)
        elif language == "python":
            exec(compile(code, str(page), "exec"), variables)
        elif language == "sh":
            printed += map(_run_command, _commands(code))
    return "".join(printed)


def _commands(code):
    return code.replace("\\\n", " ").splitlines()


def _plain_arguments(line):
    """The arguments of a gazeprep command that needs no shell, or else None."""
    if line.startswith("gazeprep ") and not re.search(r"[|<>$*&;]", line.partition(" #")[0]):
        return shlex.split(line, comments=True)[1:]
    return None


def _run_command(line):
    if arguments := _plain_arguments(line):  # in this process, which has imported torch already
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0, f"{line}\n{result.output}"
        return result.output
    return subprocess.run(["bash", "-euo", "pipefail", "-c", line], check=True, capture_output=True, text=True).stdout


def _check_without_running(language, code, page):
    """Python must compile, and a gazeprep command must exist and have those options."""
    if language == "python":
        compile(code, str(page), "exec")
    if language != "sh":
        return
    for arguments in filter(None, map(_plain_arguments, _commands(code))):
        names = arguments[: 2 if arguments[0] == "contact" else 1]
        result = CliRunner().invoke(main, [*names, "--help"])
        assert result.exit_code == 0, result.output
        assert {word for word in arguments if word.startswith("--")} <= set(re.findall(r"--[\w-]+", result.output))
