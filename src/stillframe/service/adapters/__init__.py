"""One small adapter per protocol. Each only reads a request; none does any I/O."""

import re
from typing import Any

from stillframe.config import Config
from stillframe.service.adapters import harper, prerender, rendertron
from stillframe.service.calls import Call, Probe

# HTTP lets a target name the server itself, and a service URL that ends in a slash gives two.
_START = re.compile(r"^(?:https?://[^/]*)?/*")
_PROBES = {"/healthz": Probe(), "/readyz": Probe(strict=True)}


def read_call(method: str, target: str, body: dict[str, Any], config: Config) -> Call:
    """`target` is the path, query and fragment as they were sent. Raises `UsageError` or `Refused`."""
    target = _START.sub("/", target, count=1)
    path, _, query = target.partition("?")
    return (
        _PROBES.get(path)
        or rendertron.read(path, query, config)
        or harper.read(path, query, config)
        or prerender.read(method, path, query, body, config)
        or prerender.read_plain(target)
    )
