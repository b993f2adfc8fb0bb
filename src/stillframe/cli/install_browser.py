import sys

from stillframe.browser.find import find_browser
from stillframe.browser.install import install_browser
from stillframe.cli.common import effective_config
from stillframe.errors import LaunchError


def command() -> None:
    """Install a headless Chromium, unless there is a browser already, and print its path."""
    named = effective_config(None).chrome_path
    try:
        print(find_browser(named))
    except LaunchError:
        if named:
            raise
        print(install_browser(report=lambda line: print(line, file=sys.stderr)))
