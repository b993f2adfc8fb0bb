from typing import Annotated

from cyclopts import Parameter

from stillframe.cli.common import Allow, ConfigFile, effective_config
from stillframe.config.fleet import Encoding, Protocol


def command(
    *,
    server: Annotated[list[str] | None, Parameter(negative="")] = None,
    allow: Allow = None,
    concurrency: int | None = None,
    rps: float | None = None,
    claim_limit: int | None = None,
    protocol: Protocol | None = None,
    worker_id: str | None = None,
    user: str | None = None,
    mqtt_url: str | None = None,
    queue_port: int | None = None,
    content_encoding: Encoding | None = None,
    metrics_port: int | None = None,
    metrics_host: str | None = None,
    config: ConfigFile = None,
) -> None:
    """Render jobs from a Stillframe server, or from Harper's plugin or template.

    The password is STILLFRAME_TOKEN or HDB_PASS. SIGTERM finishes the renders in hand, and then ends it.

    Parameters
    ----------
    server
        A control port, such as http://127.0.0.1:9926. Repeatable. The default is HDB_HOST.
    concurrency
        The most pages rendered at once.
    rps
        The most renders started each second. The default is 8 with Harper, and otherwise 0, for no limit.
    claim_limit
        The most jobs in one claim.
    protocol
        By default the server is asked.
    worker_id
        A name that no other worker has. The default is WORKER_ID, or one made from the host's name.
    user
        For Harper. The default is HDB_USER.
    mqtt_url
        Harper's broker: mqtt://, mqtts://, ws:// or wss://. The default is HDB_HOST with HDB_MQTT_PORT.
    queue_port
        The port of a server that is named without one. The default is HDB_HTTP_PORT, or 9926.
    content_encoding
        Of the HTML that goes to Harper's plugin.
    metrics_port
        Serve Prometheus metrics here, to callers with the password as a Bearer token.
    metrics_host
        The address of that port. The default is 127.0.0.1.
    """
    settings = effective_config(
        config,
        servers=server,
        allow=allow,
        concurrency=concurrency,
        rps=rps,
        job_claim_limit=claim_limit,
        protocol=protocol,
        queue_port=queue_port,
        content_encoding=content_encoding,
        monitoring={"worker_port": metrics_port, "worker_host": metrics_host},
        harper={"worker_id": worker_id, "user": user, "mqtt_origin": mqtt_url},
    )
    import uvloop

    from stillframe.fleet.remote.start import start_worker
    from stillframe.service.access import known_token

    async def work() -> None:
        token = None if settings.harper.password else known_token(settings)
        await (await start_worker(config=settings, token=token)).wait()

    uvloop.run(work())
