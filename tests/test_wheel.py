"""Someone who installed a wheel has the package alone, without the manual, the scripts or the examples."""

import re
from pathlib import Path

import pytest

import gazeprep

PACKAGE = Path(gazeprep.__file__).parent
# Not preceded by a slash or a word, as they are in the addresses of other projects.
CHECKOUT_FILE = re.compile(
    r"(?<![\w/.-])(?:(?:docs|scripts|examples)/|\.\./\S*\.md|(?:README|CHANGELOG|CONTRIBUTING)\.md)\S*"
)


@pytest.mark.parametrize(
    ("text", "cites"),
    [
        ("see docs/store.md.", True),
        ("`scripts/eye_contact.py tune`", True),
        ("[the views](../views.md)", True),
        ("as in CHANGELOG.md", True),
        ("https://example.org/docs/README.md", False),
        ("writes the table to NAME.md", False),
    ],
)
def test_what_counts_as_a_citation(text, cites):
    assert bool(CHECKOUT_FILE.search(text)) == cites


def test_the_package_cites_no_file_that_a_wheel_lacks():
    files = [path for path in PACKAGE.rglob("*.*") if path.suffix in (".py", ".pyi", ".toml", ".html")]
    assert len(files) > 100
    cited = [
        f"{path.relative_to(PACKAGE)}: {found}"
        for path in files
        for found in CHECKOUT_FILE.findall(path.read_text("utf-8"))
    ]
    assert not cited, "\n".join(cited)
