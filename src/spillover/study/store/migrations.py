"""Reading what release 0.1.0 stored in another form."""

import ast
from typing import Any


def settings_in(recipe: str | None) -> dict[str, Any]:
    """It recorded an attack's settings only as the call that would make the attack."""
    try:
        calls = [node for node in ast.walk(ast.parse(recipe or "")) if isinstance(node, ast.Call)]
    except (SyntaxError, RecursionError):
        return {}
    settings: dict[str, Any] = {}
    for call in calls:
        settings[owner := ast.unparse(call.func)] = ""
        for given in call.keywords:
            if given.arg not in ("parts", "schedule"):
                value = getattr(given.value, "value", None)
                is_number = isinstance(value, int | float)
                settings[f"{owner}.{given.arg}"] = value if is_number else ast.unparse(given.value)
    return settings
