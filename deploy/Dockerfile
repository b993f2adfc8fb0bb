# From the repository's root: docker build -f deploy/Dockerfile -t stillframe .
#
# Chromium's sandbox needs user namespaces, which Docker's default seccomp profile forbids. Run a container that renders
# with --security-opt seccomp=unconfined --cap-drop ALL --security-opt no-new-privileges; see docs/fleet.md.
FROM python:3.12-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        ca-certificates chromium-headless-shell fonts-liberation fonts-noto-color-emoji libnss3-tools tini \
    && rm -rf /var/lib/apt/lists/*

RUN --mount=type=bind,target=/source pip install --no-cache-dir /source

RUN useradd --uid 10001 --create-home stillframe && install -d -o stillframe /data
USER 10001
WORKDIR /data
ENV STILLFRAME_DATA_DIR=/data STILLFRAME_HOST=0.0.0.0 STILLFRAME_CONTROL_HOST=0.0.0.0
EXPOSE 8000 9926

# Chromium leaves orphans, and something must reap them.
ENTRYPOINT ["tini", "--", "stillframe"]
CMD ["serve"]
