"""`serve --origin`: a reverse proxy that gives bots snapshots and everyone else the origin."""

from stillframe.service.proxy.app import FetchSnapshot, ReverseProxy, proxy_policy

__all__ = ["FetchSnapshot", "ReverseProxy", "proxy_policy"]
