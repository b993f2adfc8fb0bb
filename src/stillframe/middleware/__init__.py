"""Gives bots snapshots from inside an ASGI, WSGI or Django site. Django's is in `stillframe.middleware.django`."""

from stillframe.middleware.asgi import ASGIMiddleware
from stillframe.middleware.bots import Bot, Kind, identify
from stillframe.middleware.core import Options
from stillframe.middleware.wsgi import WSGIMiddleware

__all__ = ["ASGIMiddleware", "Bot", "Kind", "Options", "WSGIMiddleware", "identify"]
