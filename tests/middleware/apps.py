"""One small client-rendered site in each framework. `OPTIONS` holds the middleware's options as JSON."""

import json
import os

SHELL = "<!doctype html><title>Shop</title><body>the site itself<script src=/app.js></script>"
SCRIPT = "fetch('/stock').then((reply) => reply.text()).then((text) => { document.body.textContent = text; })"


def content(path):
    if path.endswith("app.js"):
        return SCRIPT, "text/javascript"
    return ("Twelve kettles in stock. " * 20, "text/plain") if path.endswith("stock") else (SHELL, "text/html")


def options():
    return json.loads(os.environ["OPTIONS"])


def fastapi_site():
    from fastapi import FastAPI, Response

    from stillframe.middleware import ASGIMiddleware

    app = FastAPI()
    app.add_middleware(ASGIMiddleware, **options())

    @app.api_route("/{path:path}", methods=["GET", "HEAD", "POST"])
    async def page(path: str):
        body, kind = content(path)
        return Response(body, media_type=kind)

    return app


def flask_site():
    from flask import Flask

    from stillframe.middleware import WSGIMiddleware

    app = Flask(__name__)
    app.wsgi_app = WSGIMiddleware(app.wsgi_app, **options())

    @app.route("/", defaults={"path": ""})
    @app.route("/<path:path>", methods=["GET", "POST"])
    def page(path):
        body, kind = content(path)
        return body, {"Content-Type": kind}

    return app


urlpatterns = []


def configure_django():
    from django.conf import settings
    from django.http import HttpResponse
    from django.urls import re_path

    settings.configure(
        ALLOWED_HOSTS=["*"],
        ROOT_URLCONF=__name__,
        SECRET_KEY="for tests",
        MIDDLEWARE=[
            "django.middleware.security.SecurityMiddleware",
            "django.middleware.gzip.GZipMiddleware",
            "stillframe.middleware.django.DjangoMiddleware",
            "django.middleware.common.CommonMiddleware",
        ],
        STILLFRAME=options(),
    )
    urlpatterns.append(re_path("", lambda request: HttpResponse(*content(request.path))))


def django_wsgi():
    from django.core.wsgi import get_wsgi_application

    configure_django()
    return get_wsgi_application()


def django_asgi():
    from django.core.asgi import get_asgi_application

    configure_django()
    return get_asgi_application()
