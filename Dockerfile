# Three targets:
#   serve  only serves, on a CPU. It has no torch, so it cannot create a registry or train.
#   cpu    does everything, on a CPU. The default.
#   cuda   does everything, on an NVIDIA GPU. CUDA comes as Python packages; the host has the driver.

FROM python:3.11.16-slim-bookworm AS python

# Only the list, so that other edits of pyproject.toml do not install the dependencies again.
FROM python AS requirements
WORKDIR /src
COPY pyproject.toml ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" >requirements.txt

FROM python AS build
# lock.txt holds the versions that the tests run on.
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_CONSTRAINT=/src/lock.txt VIRTUAL_ENV=/opt/everseg
RUN pip install --no-cache-dir uv==0.13.15 && uv venv /opt/everseg
WORKDIR /src
COPY --from=requirements /src/requirements.txt ./
COPY deploy/lock.txt deploy/excludes-cpu.txt deploy/excludes-serve.txt ./

FROM build AS build-code
COPY . .
RUN uv pip install --no-deps --prefix /code .

FROM build AS build-serve
RUN uv pip install -r requirements.txt onnxruntime --excludes excludes-cpu.txt --excludes excludes-serve.txt

FROM build AS build-cpu
# If empty, torch is the default index's build, which is several GB larger.
ARG TORCH_BACKEND=cpu
RUN uv pip install -r requirements.txt onnxruntime --excludes excludes-cpu.txt ${TORCH_BACKEND:+--torch-backend "$TORCH_BACKEND"}

FROM build AS build-cuda
RUN uv pip install -r requirements.txt "onnxruntime-gpu[cuda,cudnn]"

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

# In each target the code is a layer of its own, so that an edit leaves the large one unchanged.
FROM runtime AS serve
ENV EVERSEG_WORKER=false
COPY --from=build-serve /opt/everseg /opt/everseg
COPY --from=build-code /code /opt/everseg

FROM runtime AS cuda
# Without a usable GPU it fails to start, where `auto` would fall back to the CPU.
ENV EVERSEG_DEVICE=cuda \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    NVIDIA_REQUIRE_CUDA="cuda>=13.0,arch>=7.5" \
    NVIDIA_VISIBLE_DEVICES=all
COPY --from=build-cuda /opt/everseg /opt/everseg
COPY --from=build-code /code /opt/everseg

FROM runtime AS cpu
COPY --from=build-cpu /opt/everseg /opt/everseg
COPY --from=build-code /code /opt/everseg
