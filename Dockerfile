# Three targets:
#   serve  only serves, on a CPU. It has no torch, so it cannot create a registry or train.
#   cpu    does everything, on a CPU. The default.
#   cuda   does everything, on an NVIDIA GPU. CUDA comes as Python packages; the host has the driver.

FROM python:3.11.13-slim-bookworm AS python

FROM python AS build
# lock.txt holds the versions that the tests run on.
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_CONSTRAINT=/src/lock.txt VIRTUAL_ENV=/opt/everseg
RUN pip install --no-cache-dir uv==0.13.15 && uv venv /opt/everseg
WORKDIR /src
COPY pyproject.toml deploy/lock.txt deploy/excludes-cpu.txt deploy/excludes-serve.txt ./

FROM build AS wheel
COPY . .
RUN uv build --wheel --out-dir /dist

# Dependencies come before the code in each, so that an edit does not install them again.
FROM build AS build-serve
RUN uv pip install -r pyproject.toml onnxruntime --excludes excludes-cpu.txt --excludes excludes-serve.txt
COPY --from=wheel /dist /dist
RUN uv pip install --no-deps /dist/*.whl

FROM build AS build-cpu
RUN uv pip install -r pyproject.toml onnxruntime --excludes excludes-cpu.txt --torch-backend cpu
COPY --from=wheel /dist /dist
RUN uv pip install --no-deps /dist/*.whl

FROM build AS build-cuda
# Both must be CUDA 13 builds: those for 12 and 13 install cuDNN into one folder.
RUN uv pip install -r pyproject.toml "torch>=2.11" "onnxruntime-gpu[cuda,cudnn]>=1.27"
COPY --from=wheel /dist /dist
RUN uv pip install --no-deps /dist/*.whl

FROM python AS runtime
RUN useradd --uid 10001 --home-dir /data --no-create-home everseg && install -d -o everseg /data
ENV PATH=/opt/everseg/bin:$PATH \
    HOME=/data \
    EVERSEG_CACHE=/data/cache \
    EVERSEG_HOST=0.0.0.0 \
    EVERSEG_PORT=8000 \
    MALLOC_ARENA_MAX=1 \
    PYTHONUNBUFFERED=1
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=5s --timeout=4s --start-period=5m \
    CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['EVERSEG_PORT']), timeout=3); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["everseg"]
CMD ["serve"]

FROM runtime AS serve
ENV EVERSEG_WORKER=false
COPY --from=build-serve /opt/everseg /opt/everseg

FROM runtime AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=build-cuda /opt/everseg /opt/everseg

FROM runtime AS cpu
COPY --from=build-cpu /opt/everseg /opt/everseg
