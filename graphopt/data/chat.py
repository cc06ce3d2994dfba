"""Puts a user's line into the chat template that a language model was tuned with."""

from collections.abc import Callable, Mapping
from datetime import date
from pathlib import Path
from typing import Any, NoReturn

from graphopt.errors import GraphoptError, about

_FILE = "chat_template.jinja"
_TODAY = date(2025, 1, 1)  # some templates tell the date, and runs must repeat


def chat_template(folder: Path, settings: Mapping[str, Any]) -> Callable[[str], str] | None:
    """From a line to the prompt that asks for its answer. None if the folder has no template."""
    source = settings.get("chat_template")
    if (folder / _FILE).is_file():
        with about(folder / _FILE):
            source = (folder / _FILE).read_text("utf-8", "replace")
    if isinstance(source, list):
        source = next((e.get("template") for e in source if e.get("name") == "default"), None)
    if not isinstance(source, str):
        return None
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    # A template is code that came with the model, so it runs in a sandbox.
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    known = {
        name: token.get("content") if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token") and token
    }
    known |= {"raise_exception": _refuse, "strftime_now": _TODAY.strftime}

    def prompt(line: str) -> str:
        messages = [{"role": "user", "content": line}]
        try:
            template = sandbox.from_string(source, known)
            return template.render(messages=messages, add_generation_prompt=True)
        except Exception as error:  # a template may raise anything
            raise GraphoptError(f"the chat template in {folder} fails: {error}") from error

    return prompt


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
