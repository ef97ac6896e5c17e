# Three replicas on one PostgreSQL, behind HAProxy. Run: DATABASE_PASSWORD=... docker compose up
services:
  database:
    image: postgres:15
    environment:
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?}
    volumes: [tasks:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 1s
      retries: 30
  agent:
    build: {context: ../.., dockerfile: examples/deploy/Dockerfile}
    deploy: {replicas: 3}
    environment:
      ENVOI_STORE: postgresql://postgres@database/postgres
      PGPASSWORD: ${DATABASE_PASSWORD:?}
    depends_on:
      database: {condition: service_healthy}
    stop_grace_period: 15s
    restart: unless-stopped
  proxy:
    image: haproxy:3.0
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    depends_on: [agent]
volumes:
  tasks:
