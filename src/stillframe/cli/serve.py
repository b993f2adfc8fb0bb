from stillframe.cli.common import Allow, ConfigFile, effective_config


def command(
    *, port: int = 8000, allow: Allow = None, concurrency: int | None = None, config: ConfigFile = None
) -> None:
    """Answer `GET /<absolute url>` with a snapshot."""
    from stillframe.service.app import serve

    serve(effective_config(config, allow=allow, concurrency=concurrency), port)
