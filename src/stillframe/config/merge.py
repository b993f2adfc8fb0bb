"""Lays settings, as people write them, over a config."""

import difflib
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect

from stillframe.config.schema import Config
from stillframe.errors import ConfigError

Settings = Mapping[str, Any]
"""Part of a config as plain data, with keys in snake_case or camelCase."""

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")


def merge_config(base: Config, *layers: Settings) -> Config:
    """`base` with each layer on top. Tables merge deeply and lists replace. Raises `ConfigError`."""
    data = msgspec.to_builtins(base)
    for layer in layers:
        data = _merged(data, _spelled(layer, _shape(), ""))
    try:
        config = msgspec.convert(data, Config)
    except msgspec.ValidationError as error:
        raise ConfigError(str(error)) from None
    return config


@cache
def _shape() -> inspect.Type:
    return inspect.type_info(Config)


def _merged(base: Any, layer: Any) -> Any:
    if isinstance(base, dict) and isinstance(layer, dict):
        return base | {key: _merged(base.get(key), value) for key, value in layer.items()}
    return layer


def _spelled(value: Any, shape: inspect.Type, path: str) -> Any:
    """`value` with the schema's own spelling of each key. Names that the user chose, such as devices, stay."""
    match shape:
        case inspect.StructType(fields=fields) if isinstance(value, Mapping):
            known = {field.name: field.type for field in fields}
            table = {}
            for key, item in value.items():
                name = _WORD_START.sub("_", str(key)).lower()
                if name not in known:
                    nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
                    raise ConfigError(f"`{path}{key}` is not a setting; the nearest one is `{path}{nearest}`")
                table[name] = _spelled(item, known[name], f"{path}{name}.")
            return table
        case inspect.DictType(value_type=inner) if isinstance(value, Mapping):
            return {key: _spelled(item, inner, f"{path}{key}.") for key, item in value.items()}
        case inspect.VarTupleType(item_type=inner) if isinstance(value, list | tuple):
            return [_spelled(item, inner, f"{path[:-1]}[{index}].") for index, item in enumerate(value)]
    return value
