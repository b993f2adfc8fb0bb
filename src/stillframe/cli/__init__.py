"""The command line. Each command has a file of its own, which is imported only when it is needed."""

import os
import sys

from cyclopts import App, CycloptsError

from stillframe.errors import StillframeError, UsageError

_COMMANDS = {
    "render": "Print the snapshot of a URL, a folder or a file.",
    "serve": "Answer crawlers with snapshots.",
    "worker": "Render jobs from a server, ours or Harper's.",
    "sitemap": "Keep the pages of a sitemap fresh: add, list, remove.",
    "cache": "A server's pages: warm, purge, show.",
    "queue": "A server's jobs: pause, resume, failed, retry.",
    "status": "Show a server's pages, queue, sitemaps and workers.",
    "config": "Print the effective settings, or their JSON Schema.",
    "crawl": "Export an app, a server or a single-page build as static files.",
    "audit": "Check that bots get what people see, and suggest a config if they do not.",
    "doctor": "Check this machine, and that a site sends bots to the service.",
    "install-browser": "Install a headless Chromium, unless there is a browser already.",
    "bridge": "Serve the npm package, which starts this command itself.",
}


def main() -> None:
    app = App(name="stillframe", help="Turns JavaScript sites into complete static HTML.", result_action="return_value")
    for name, summary in _COMMANDS.items():
        app.command(f"stillframe.cli.{name.replace('-', '_')}:command", name=name, help=summary)
    try:
        sys.exit(app(exit_on_error=False) or 0)
    except CycloptsError:
        sys.exit(2)
    except StillframeError as error:
        print(f"stillframe: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more on its way out.
        sys.exit(141)
