"""Build the corpus apps once, into the repository's ``.cache`` folder.

    python -m tests.corpus.build apps

prints the folder to serve (with ``--spa``); its ``cases.json`` holds the expectations.
"""

from __future__ import annotations

import argparse
import fcntl
import hashlib
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

CORPUS = Path(__file__).resolve().parent
CACHE = CORPUS.parents[1] / ".cache" / "corpus"
SUITES = ("apps", "frameworks")
STEP_LIMIT_S = 600


class BuildError(Exception):
    """An install or build step could not be run, or failed."""


def built(name: str) -> Path:
    """The site folder of a suite, built now unless these very sources were built before."""
    if name not in SUITES:
        raise ValueError(f"no suite named {name!r}; choose from {', '.join(SUITES)}")

    def build(folder: Path) -> None:
        run(folder, "node", "build.mjs", "site")
        shutil.rmtree(folder / "node_modules")

    return installed(CORPUS / name, build) / "site"


def installed(project: Path, then: Callable[[Path], None] | None = None) -> Path:
    """A copy of an npm project with its dependencies installed and ``then`` applied.

    Any number of processes may ask at once: one does the work and the others wait for it.
    """
    folder = CACHE / f"{project.name}-{digest(project)}"
    finished = folder / ".finished"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{project.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree(project, folder, ignore=shutil.ignore_patterns("node_modules"))
            run(folder, "npm", "install", "--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund")
            if then:
                then(folder)
            finished.touch()
    return folder


def digest(project: Path) -> str:
    total = hashlib.sha256()
    for file in sorted(project.rglob("*")):
        name = file.relative_to(project)
        if file.is_file() and "node_modules" not in name.parts:
            total.update(name.as_posix().encode() + b"\0" + hashlib.sha256(file.read_bytes()).digest())
    return total.hexdigest()[:12]


def run(folder: Path, *command: str) -> None:
    what = f"`{' '.join(command)}` in {folder}"
    try:
        subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True, timeout=STEP_LIMIT_S)
    except FileNotFoundError:
        raise BuildError(f"cannot run {what}: install Node.js 20.19 or later, with npm") from None
    except subprocess.TimeoutExpired:
        raise BuildError(f"{what} did not finish within {STEP_LIMIT_S} s") from None
    except subprocess.CalledProcessError as error:
        raise BuildError(f"{what} failed:\n{error.stdout}{error.stderr}") from None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", choices=SUITES)
    try:
        print(built(parser.parse_args().suite))
    except BuildError as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
