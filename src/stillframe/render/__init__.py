"""Turns a URL into a `Snapshot`. Calling it, as `stillframe.render(url)`, is `blocking.render`."""

import sys
from types import ModuleType
from typing import Any


class _CallablePackage(ModuleType):
    """The public function and this package have one name, and importing the package takes it."""

    def __call__(self, url: str, **options: Any) -> Any:
        from stillframe.render.blocking import render

        return render(url, **options)


sys.modules[__name__].__class__ = _CallablePackage
