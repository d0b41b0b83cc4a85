"""JSON that other programs can parse."""

import json
from typing import Any


def strict_json(content: Any) -> str:
    """With null for NaN and infinity, which JSON does not have."""
    return json.dumps(json.loads(json.dumps(content, default=str), parse_constant=lambda _: None), indent=2)
