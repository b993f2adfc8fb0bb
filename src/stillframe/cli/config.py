import sys
from typing import Annotated

import msgspec
from cyclopts import Parameter

from stillframe.cli.common import ConfigFile, effective_config
from stillframe.config.export import json_schema, without_secrets
from stillframe.render.overrides import Overrides
from stillframe.urls import page_url


def command(
    *, config: ConfigFile = None, url: str | None = None, schema: Annotated[bool, Parameter(negative="")] = False
) -> None:
    """Print the effective settings as JSON, with secrets hidden.

    Parameters
    ----------
    url
        Apply the overrides that match this URL.
    schema
        Print the JSON Schema of a config file instead.
    """
    if schema:
        document = json_schema()
    else:
        overrides = Overrides(settings := effective_config(config))
        document = without_secrets(overrides.config_for(page_url(url)) if url else settings)
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(document)) + b"\n")
