import sys


def command(primitive: str | None = None, /) -> None:
    """Serve the npm package, which starts this command itself."""
    from stillframe.crawl import bridge

    if primitive:
        sys.stdout.buffer.write(bridge.primitive(primitive, sys.stdin.buffer.read()))
    else:
        bridge.serve()
