"""A config file with a suggestion applied."""

import contextlib
import json
import tomllib
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from stillframe.audit.remedies import without_nulls
from stillframe.audit.results import Suggestion
from stillframe.audit.run import with_overrides
from stillframe.audit.wording import fix_toml
from stillframe.config import Config, load_config


def config_text(source: Path | None, suggestion: Suggestion | None, *, as_json: bool) -> str:
    """The settings of `source` and the suggestion. Nothing comes from the environment, which may hold secrets."""
    config = with_overrides(load_config(source), suggestion.overrides if suggestion else ())
    if not as_json and source and source.suffix.lower() == ".toml":
        # Appending keeps the comments, but TOML forbids it after an inline list of overrides.
        text = f"{source.read_text('utf-8-sig').rstrip()}\n\n{fix_toml(suggestion) if suggestion else ''}"
        with contextlib.suppress(tomllib.TOMLDecodeError):
            tomllib.loads(text)
            return text
    settings = without_nulls(_changed(msgspec.to_builtins(config), msgspec.to_builtins(Config())))
    return json.dumps(settings, indent=2, ensure_ascii=False) + "\n" if as_json else tomli_w.dumps(settings)


def _changed(settings: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _changed(value, defaults[name]) if isinstance(defaults.get(name), dict) else value
        for name, value in settings.items()
        if value != defaults.get(name)
    }
