# The replicas and the worker on an NVIDIA GPU, which they share:
#
#   docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up --build --detach

x-gpu: &gpu
  build:
    target: cuda
  environment:
    EVERSEG_WORKERS: ${EVERSEG_WORKERS:-2} # or each replica would count the whole GPU as its own
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: 1
            capabilities: [gpu]

services:
  replica-1: *gpu
  replica-2: *gpu
  worker: *gpu
