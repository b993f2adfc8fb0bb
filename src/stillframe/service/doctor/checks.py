"""What the doctor reports."""

from typing import Literal

from msgspec import Struct


class Check(Struct, frozen=True):
    name: str
    result: Literal["ok", "warning", "failed"]
    found: str
    advice: str = ""
