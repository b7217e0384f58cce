"""`${VAR}` and `${VAR:-default}` in settings, filled in from the environment of this process."""

import os
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from nncore.errors import UserError, keep_secret

Key = tuple[str | int, ...]
"""The path to one value, such as ("train", "hidden", 0)."""

#: The last branch matches a `${` that starts no variable, so that it is reported and not taken for text.
_VARIABLE = re.compile(r"\$\$\{|\$\{(?P<name>[A-Za-z_][A-Za-z0-9_]*)(:-(?P<default>[^{}]*))?\}|\$\{")
_SECRET_NAME = re.compile(
    r"PASSW|SECRET|TOKEN|CREDENTIAL|SIGNATURE|(API|ACCESS|PRIVATE)_?KEY|(^|_)(PASS|PW|SAS)($|_)", re.I
)


def has_variable(value: Any) -> bool:
    """Whether a value, or any value inside it, depends on the environment."""
    if isinstance(value, dict | list):
        return any(map(has_variable, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and any(found["name"] for found in _VARIABLE.finditer(value))


def without_variables(text: str, mark: str = "") -> str:
    """What a text itself gives away: each variable is replaced by its default, or else by `mark`."""
    return _VARIABLE.sub(lambda found: found["default"] or mark, text)


def whole_number_or_text(text: str) -> int | str:
    return int(text) if re.fullmatch(r"0|[1-9][0-9]{0,17}", text) else text


def filled(settings: Any, place: Callable[[Key], str], *, keep_unset: bool = False) -> Any:
    """The settings with their variables replaced, or one error that names each variable that has no value."""
    mistakes: list[str] = []

    def value_of(found: re.Match[str], key: Key) -> str:
        if found[0] == "$${":
            return "${"
        if not (name := found["name"]):
            mistakes.append(
                f"{place(key)}: write a variable as ${{NAME}} or ${{NAME:-default}}, and a plain ${{ as $${{."
            )
            return ""
        if not (value := os.environ.get(name, "").strip("\r\n")):
            # An empty value counts as none, or else ${ROOT}/churn would quietly become /churn.
            if found["default"] is None:
                if keep_unset:
                    return found[0]
                mistakes.append(
                    f"{place(key)}: the environment variable {name} is {'empty' if name in os.environ else 'not set'}. "
                    f"Set it where the run happens, or give a default, as in ${{{name}:-value}}."
                )
            return found["default"] or ""
        if _before_host(found):
            # These characters would end the password early, and the rest of it would be shown as a path.
            return re.sub(r'[/?#"\s]', lambda character: quote(character[0], safe=""), value)
        if _SECRET_NAME.search(name) and "://" not in value:
            keep_secret(value, f"${{{name}}}")
        if password := re.search(r"://[^/:@]*(:(?!\d+/).*@)", value):
            keep_secret(password[1], "@")  # Such characters may also stand unescaped in a whole URL.
        return value

    def fill(value: Any, key: Key) -> Any:
        if isinstance(value, dict):
            return {name: fill(each, (*key, name)) for name, each in value.items()}
        if isinstance(value, list):
            items = [fill(each, (*key, i)) for i, each in enumerate(value)]
            return [new for new, old in zip(items, value, strict=True) if new is not None or old is None]
        if not (isinstance(value, str) and "${" in value):
            return value
        text = _VARIABLE.sub(lambda found: value_of(found, key), value)
        return whole_number_or_text(text) if text else None

    result = fill(settings, ())
    if mistakes:
        raise UserError("\n".join(list(dict.fromkeys(mistakes))[:20]))
    return result


def _before_host(found: re.Match[str]) -> bool:
    """Whether the variable is in the `user:password@` of a URL."""
    before, after = found.string[: found.start()], found.string[found.end() :]
    return "/" not in before.rpartition("://")[2] and "://" in before and "@" in after.partition("/")[0]
