"""Options as the command line spells them.

The library knows nothing of flags. Its messages write an option as Python does, between backticks,
and `with_flags` turns that into the flag. A user's own names may hold backticks too, and must stay
as they are.
"""

import ast
import json
import re
import shlex
from contextvars import ContextVar
from functools import cache
from typing import Any

import typer

from seqgd.utils.text import join_list

_STRING = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_USERS_TEXT = rf"(?<![^\s(\[=])(?:{_STRING})|~(?!/).*?(?=\.\s|$)"
"""Messages show a user's values in quotes. A formula's own backticks follow its tilde."""

_OPTION = (
    rf"(?<![\w/])`(?P<name>[a-z][a-z0-9_]*)(?P<value>=(?:{_STRING}|[^`])++)?`"
    r"(?![\w/=]|\.\w| *~)"  # These would make it part of a path, a feature or a formula.
)
_USERS_TEXT_OR_OPTION = re.compile(f"{_USERS_TEXT}|{_OPTION}")
_PROSE = re.compile(r"\.(\s|$)|(\S+\s+){5}")
"""Text with a full stop, or of more than five words, is a message and not a bare name."""

command_name = ContextVar("command_name", default="")
"""This holds the name of the running command, since `sweep` takes most options as TOML keys."""


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def with_flags(message: str) -> str:
    """Return `message` with each option written as its flag.

    >>> with_flags("Lower `step_size`, or use `intercept=True, ignore=['a b', 'c']` with `auto`.")
    "Lower --step-size, or use --intercept --ignore 'a b,c' with `auto`."
    >>> with_flags("Column 'my `steps`' is text. Check `ignore`.")
    "Column 'my `steps`' is text. Check --ignore."
    """
    if "`" not in message:
        return message
    return _USERS_TEXT_OR_OPTION.sub(_as_flags, message)


def _as_flags(found: re.Match[str]) -> str:
    text, name = found[0], found["name"]
    if name is None or flag(name) not in _known_flags():
        return text
    in_toml = command_name.get() == "sweep" and flag(name) not in _known_flags("sweep")
    if found["value"] is None:
        return text if in_toml or not _PROSE.search(found.string) else flag(name)
    try:
        call: Any = ast.parse(f"f({text[1:-1]})", mode="eval").body
        given = [(each.arg, ast.literal_eval(each.value)) for each in call.keywords]
    except (SyntaxError, ValueError, AttributeError):  # A user's own text only looked like one.
        return text
    if in_toml:
        spell = json.JSONEncoder(ensure_ascii=False, separators=(", ", " = "), default=str).encode
        return ", ".join(f"`{option} = {spell(value)}`" for option, value in given)
    return " ".join(_flag_with_value(option, value) for option, value in given)


def _flag_with_value(option: str, value: object) -> str:
    if isinstance(value, bool):
        return flag(option if value else f"no_{option}")
    text = join_list(value) if isinstance(value, list | tuple) else str(value)
    return f"{flag(option)} {shlex.quote(text)}"


@cache
def _known_flags(only: str | None = None) -> frozenset[str]:
    """Return the flags of all commands, or `only` those of one."""
    from seqgd.cli import app

    root: Any = typer.main.get_command(app)
    commands = [root if only is None else root.commands[only]]
    for command in commands:  # The list grows by each group's subcommands.
        commands += getattr(command, "commands", {}).values()
    return frozenset(each for it in commands for parameter in it.params for each in parameter.opts)
