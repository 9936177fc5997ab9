# A proxy, two replicas, a worker, Redis and S3 on one host. See docs/deploy.md.
#
#   for name in EVERSEG_ADMIN_TOKEN S3_SECRET_KEY REDIS_PASSWORD; do echo "$name=$(openssl rand -hex 24)"; done > .env
#   docker compose up --build --detach

name: everseg

x-s3-credentials: &s3-credentials
  AWS_ACCESS_KEY_ID: everseg
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set it in .env, to a long random string}

x-registry: &registry
  <<: *s3-credentials
  AWS_DEFAULT_REGION: us-east-1
  AWS_ENDPOINT_URL: http://s3:8333
  EVERSEG_REGISTRY: s3://everseg/registry
  EVERSEG_REDIS: redis://:${REDIS_PASSWORD:?set it in .env, to a long random string of letters and digits}@redis:6379/0

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file # podman has no `local`
    options: {max-size: 50m}

x-everseg: &everseg
  <<: *service
  init: true
  cap_drop: [ALL]
  networks: [default, storage]

x-after-init: &after-init
  init:
    condition: service_completed_successfully
  redis:
    condition: service_started

x-replica: &replica
  <<: *everseg
  build:
    context: .
    target: serve
  command: [serve]
  environment:
    <<: *registry
    EVERSEG_ADMIN_TOKEN: ${EVERSEG_ADMIN_TOKEN:?set it in .env, to a long random string}
    EVERSEG_API_KEY: ${EVERSEG_API_KEY:-}
    EVERSEG_ALLOWED_HOST: replica-1 replica-2 ${EVERSEG_ALLOWED_HOST:-} # and loopback's names
    EVERSEG_COLLECT: ${EVERSEG_COLLECT:-0}
    EVERSEG_POLL: ${EVERSEG_POLL:-2}
    MALLOC_ARENA_MAX: "1" # or glibc keeps each thread's highest use of memory
  depends_on: *after-init
  stop_grace_period: 40s

services:
  proxy:
    <<: *service
    image: nginx:1.30.4-alpine
    command: # nginx does not read resolv.conf, and Docker's DNS has another address than podman's.
      - sh
      - -c
      - |
        awk '/^nameserver [0-9.]+$$/ {print "resolver", $$2, "valid=2s;"; exit}' /etc/resolv.conf >/tmp/resolver.conf
        exec nginx -c /etc/everseg/nginx.conf
    ports: ["${PUBLISH:-127.0.0.1:8000}:8080"]
    volumes: ["./deploy/nginx.conf:/etc/everseg/nginx.conf:ro,z"]
    depends_on:
      replica-1:
        condition: service_healthy
      replica-2:
        condition: service_healthy
    stop_grace_period: 40s

  # Two services and not one scaled, so that each keeps its mirror in a volume of its own.
  replica-1:
    <<: *replica
    volumes: ["replica-1:/data"]

  replica-2:
    <<: *replica
    volumes: ["replica-2:/data"]

  worker:
    <<: *everseg
    build:
      context: .
      target: cpu
    command: [worker]
    environment:
      <<: *registry
      EVERSEG_POLL: ${EVERSEG_POLL:-2}
    volumes: ["training:/data"]
    depends_on: *after-init
    healthcheck:
      disable: true # the image's check is for a server
    stop_grace_period: 20s

  init:
    <<: *everseg
    build:
      context: .
      target: cpu
    command: [init, --starter, --exist-ok]
    environment: *registry
    volumes: ["training:/data"]
    depends_on:
      s3:
        condition: service_healthy
    healthcheck:
      disable: true
    restart: on-failure:5

  # It carries only notifications, so it keeps nothing.
  redis:
    <<: *service
    image: redis:7.4.11-alpine
    command: [redis-server, --save, "", --appendonly, "no", --requirepass, "${REDIS_PASSWORD}"]
    networks: [storage]

  # Create-only writes are atomic from 4.18. Beside the S3 port it opens one for gRPC that checks
  # no key, so only the services that hold its key anyway share its network.
  s3:
    <<: *service
    image: chrislusf/seaweedfs:4.18
    command: # The image's entrypoint drops root, and passes these to `weed`.
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -master.garbageThreshold=0.000000001 # or deleted photos stay until a volume is 30% garbage
      - -volume.max=200
      - -volume.preStopSeconds=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
    environment: *s3-credentials
    networks: [storage]
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 2m

networks:
  storage:
    internal: true

volumes:
  s3:
  training:
  replica-1:
  replica-2:
