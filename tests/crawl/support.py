"""Small sites and projects to export."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from stillframe.crawl import Reply
from tests.corpus.build import installed

HERE = Path(__file__).resolve().parent
NPM_PACKAGE = HERE.parents[1] / "js"
HTML = {"content-type": "text/html; charset=utf-8"}


class Pages:
    """A site from a table of path (with any query) to HTML, a `Reply`, or a function that gives one of those."""

    def __init__(self, table):
        self.table = table
        self.requests = []

    async def __call__(self, request):
        self.requests.append(request)
        answer = self.table.get("/" + request.url.split("/", 3)[3])
        return answer() if callable(answer) else answer

    @property
    def asked(self):
        return sorted("/" + request.url.split("/", 3)[3] for request in self.requests)


def links(*hrefs):
    return "".join(f'<a href="{href}">link</a>' for href in hrefs)


def moved(location, status=301):
    return Reply(status, {"location": location})


def typed(content_type, body):
    return Reply(200, {"content-type": content_type}, body)


def paths(records):
    return [record.path for record in records]


def tree(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in sorted(folder.rglob("*")) if file.is_file()}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def run(*command, cwd, **env):
    env = os.environ | {"STILLFRAME_PYTHON": sys.executable} | env
    return subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, timeout=120)


def stillframe_crawl(*arguments, cwd, **env):
    return run(sys.executable, "-P", "-m", "stillframe", "crawl", *arguments, cwd=cwd, **env)


def npm_project(folder, app=None):
    """A project in which our npm package is installed."""
    if app:
        shutil.copytree(HERE / "apps" / app, folder, dirs_exist_ok=True)
    write(folder, {"package.json": '{"type": "module"}'})
    shutil.copytree(NPM_PACKAGE, folder / "node_modules" / "stillframe")
    return folder


def vite_build(folder, version, **env):
    modules = installed(HERE / "tools") / "node_modules"
    for name in ("vue", "vue-router", "react", "react-dom"):
        if not (folder / "node_modules" / name).exists():
            (folder / "node_modules" / name).symlink_to(modules / name)
    return run("node", modules / f"vite{version}" / "bin" / "vite.js", "build", cwd=folder, **env)
