# export STILLFRAME_TOKEN=$(openssl rand -hex 24) REDIS_PASSWORD=$(openssl rand -hex 24) STILLFRAME_ALLOW=shop.example
# docker compose -f deploy/compose.yaml up --build --scale server=2 --scale worker=4
name: stillframe

x-stillframe: &stillframe
  build: { context: .., dockerfile: deploy/Dockerfile }
  restart: unless-stopped
  cap_drop: [ALL]
  stop_grace_period: 30s # More than drain_ms.

x-environment: &environment
  STILLFRAME_TOKEN: ${STILLFRAME_TOKEN:?set it to a secret, such as the output of openssl rand -hex 24}
  STILLFRAME_ALLOW: ${STILLFRAME_ALLOW:?name the hosts to render, separated by commas}

services:
  front:
    image: nginx:stable-alpine
    restart: unless-stopped
    configs: [{ source: front, target: /etc/nginx/nginx.conf }]
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:9926:9926"]
    depends_on: { server: { condition: service_healthy } }

  server:
    <<: *stillframe
    command: [serve, --concurrency, "0"]
    environment:
      <<: *environment
      REDIS_URL: redis://:${REDIS_PASSWORD:?set it to a secret of letters and digits}@redis
      STILLFRAME_STORE_MAX_SIZE_MB: ${STILLFRAME_STORE_MAX_SIZE_MB:-2000}
    security_opt: ["no-new-privileges:true"]
    networks: [default, store]
    depends_on: { redis: { condition: service_healthy } }
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 5s
    deploy: { replicas: 2 }

  worker:
    <<: *stillframe
    command: [worker, --server, "http://front:9926"]
    environment: *environment
    # Chromium's sandbox needs user namespaces. It then puts each page under a stricter filter than Docker's.
    security_opt: ["no-new-privileges:true", "seccomp=${SECCOMP_PROFILE:-unconfined}"]
    depends_on: [front]
    deploy: { replicas: 2 }

  redis:
    image: redis:7-alpine
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction, --requirepass, "${REDIS_PASSWORD}"]
    environment: { REDISCLI_AUTH: "${REDIS_PASSWORD}" }
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s
      start_period: 5m # Loading a large append-only file.
    networks: [store]
    volumes: ["redis:/data"]

configs:
  front:
    content: |
      events { worker_connections 8192; }
      stream {
        resolver 127.0.0.11 valid=5s;
        map $$server_port $$servers { default server:$$server_port; }
        server { listen 8000; listen 9926; proxy_pass $$servers; }
      }

networks:
  store: { internal: true }

volumes:
  redis:
