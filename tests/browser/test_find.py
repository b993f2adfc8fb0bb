import shutil
import sys
from pathlib import Path

import pytest

from stillframe.browser.find import download_folder, find_browser
from stillframe.errors import LaunchError


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    """A machine where nothing outside `tmp_path` is installed."""
    which = shutil.which

    def which_inside(command):
        found = which(command)
        return found if found and Path(found).absolute().is_relative_to(tmp_path) else None

    monkeypatch.setattr(shutil, "which", which_inside)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)


def executable(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o755)
    return path


def test_no_browser_names_the_remedy_and_chrome_path_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setenv("CHROME_PATH", str(executable(tmp_path / "mine")))
    with pytest.raises(LaunchError, match="stillframe install-browser"):
        find_browser()


def test_each_better_browser_takes_over(tmp_path):
    for path in (
        tmp_path / "bin/microsoft-edge",
        tmp_path / "bin/google-chrome-canary",
        tmp_path / "bin/google-chrome",
        tmp_path / "bin/chromium",
        download_folder() / "99.0.1.2/chrome-headless-shell",
        download_folder() / "140.0.1.2/chrome-headless-shell",
        tmp_path / "bin/chromium-headless-shell",
    ):
        assert executable(path) == find_browser()


def test_macos_apps_are_found_and_may_be_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    canary = executable(tmp_path / "Applications/Google Chrome Canary.app/Contents/MacOS/Google Chrome Canary")
    assert find_browser() == canary
    assert find_browser("~/Applications/Google Chrome Canary.app") == canary


def test_an_explicit_path_or_command_wins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    executable(tmp_path / "bin/chromium-headless-shell")
    on_path, here = executable(tmp_path / "bin/mine"), executable(tmp_path / "mine")
    assert [find_browser(name) for name in ("mine", "./mine", str(here))] == [on_path, here, here]


@pytest.mark.parametrize(("name", "fault"), [("gone", "does not exist"), ("bin", "is not an executable file")])
def test_a_wrong_explicit_path_is_an_error_even_with_a_browser_installed(name, fault, tmp_path):
    executable(tmp_path / "bin/chromium")
    with pytest.raises(LaunchError, match=f"{name} {fault}"):
        find_browser(str(tmp_path / name))
