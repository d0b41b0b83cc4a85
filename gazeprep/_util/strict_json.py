"""JSON that other programs can parse."""

import json
from pathlib import Path
from typing import Any


def strict_json(content: Any) -> str:
    """`content` as indented JSON, with null for NaN and infinity, and `str` of whatever else JSON does not have."""
    return json.dumps(json.loads(json.dumps(content, default=str), parse_constant=lambda _: None), indent=2)


def write_json(path: Path, content: Any) -> None:
    """Write `strict_json` as a text file."""
    path.write_text(strict_json(content) + "\n", encoding="utf-8")
