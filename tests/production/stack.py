"""docker-compose.yml as processes on loopback, with its own commands and environments.

Only what a container engine would provide is replaced: host names, ports and volumes.
"""

import json
import os
import random
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import httpx
import psutil

from everseg_registry.local_cache import cache_folder
from everseg_registry.registry import Registry
from tests.support import ROOT, eventually, need
from tests.support.processes import EVERSEG, TOKEN

REPLICAS = ("replica-1", "replica-2")
SECRETS = {
    "EVERSEG_ADMIN_TOKEN": TOKEN,
    "S3_SECRET_KEY": "test-secret-key",
    "REDIS_PASSWORD": "testpassword",
}


def compose_config(*overrides, env=SECRETS):
    need(shutil.which("docker-compose"), "docker-compose")
    files = [part for file in ("docker-compose.yml", *overrides) for part in ("-f", file)]
    command = ["docker-compose", "--env-file", os.devnull, *files, "config", "--format", "json"]
    env = {"PATH": os.environ["PATH"], **env}
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


def excluded_from_serving():
    lines = (ROOT / "deploy" / "excludes-serve.txt").read_text().splitlines()
    return [line.replace("-", "_") for line in lines if not line.startswith("#")]


def proxy_config(text, home, port):
    """The path of deploy/nginx.conf, as it can run outside a container."""
    text = re.sub(r"include .*resolver.conf;| resolve\b", "", text).replace("/tmp/", f"{home}/")
    text = text.replace("listen 8080", f"listen 127.0.0.1:{port}")
    # Its built-in folders are root's.
    kinds = ("proxy", "fastcgi", "uwsgi", "scgi")
    folders = "".join(f"{kind}_temp_path {home}/{kind};" for kind in kinds)
    (home / "nginx.conf").write_text(text.replace("http {", "http {" + folders))
    return str(home / "nginx.conf")


class Stack:
    """`http` and `admin` are clients of the proxy; `replicas` has an admin client of each."""

    def __init__(self):
        for program in ("weed", "redis-server", "nginx"):
            need(shutil.which(program), program)
        self.services = json.loads(compose_config().stdout)["services"]
        self.folder = Path(tempfile.mkdtemp(prefix="stack-"))  # short, since it holds sockets
        self.folder.chmod(0o755)  # nginx's workers drop root
        self.processes = {}
        self._ports = {}
        self.http = self._client("proxy", {})
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.admin = self._client("proxy", headers)
        self.replicas = {name: self._client(name, headers) for name in REPLICAS}
        self.location = self.services["init"]["environment"]["EVERSEG_REGISTRY"]

    def __enter__(self):
        try:
            self.start("s3", "redis")
            self._launch("init")
            assert self.processes["init"].wait(900) == 0, self.log("init")
            self.start(*REPLICAS, "worker", "proxy")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in self.processes:
            self.kill(name, children=True)
        for client in (self.http, self.admin, *self.replicas.values()):
            client.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self, *names):
        """Start these, as a restart policy would, and wait until they answer."""
        for name in names:
            self._launch(name)
        for name in names:
            eventually(lambda name=name: self._is_up(name), 300)

    def kill(self, name, children=False):
        process = self.processes[name]
        if process.poll() is None:
            family = psutil.Process(process.pid).children(recursive=True) if children else []
            process.kill()
            process.wait()
            for child in family:
                with suppress(psutil.NoSuchProcess):
                    child.kill()

    def revive(self):
        stopped = [name for name, p in self.processes.items() if p.poll() is not None]
        self.start(*(name for name in stopped if name != "init"))

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def port(self, name):
        """Below the range of outgoing connections, which could take it while a service is down."""
        while name not in self._ports:
            port = random.SystemRandom().randrange(20_000, 30_000)
            if port not in self._ports.values():
                with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                    self._ports[name] = port
        return self._ports[name]

    def environment(self, name):
        """A service's environment. Any other name gives that of a publisher with its own cache."""
        service = self.services.get(name, self.services["init"])
        cache = self.folder / name / "cache"
        if not cache.exists():
            cache.mkdir(parents=True)
            for shared in ("backbones", "refiners", "features"):
                (cache_folder() / shared).mkdir(parents=True, exist_ok=True)
                (cache / shared).symlink_to(cache_folder() / shared)
        return {
            "AWS_EC2_METADATA_DISABLED": "true",
            "EVERSEG_CACHE": str(cache),
            "EVERSEG_HOST": "127.0.0.1",
            "EVERSEG_PORT": str(self.port(name)),
            **{k: self._on_loopback(v) for k, v in service.get("environment", {}).items()},
        }

    def registry(self, name="publisher"):
        """The stack's registry, as another machine opens it."""
        with mock.patch.dict(os.environ, self.environment(name)):
            return Registry.open(self.location)

    def memory(self, name):
        return psutil.Process(self.processes[name].pid).memory_info().rss

    def _launch(self, name):
        service, home = self.services[name], self.folder / name
        env = os.environ | self.environment(name) | {"TMPDIR": str(home)}
        entrypoint = EVERSEG if "build" in service else ["weed"] * (name == "s3")
        command = [*entrypoint, *service["command"]]
        if name == "s3":
            command += self._s3_options(home)
        elif name == "redis":
            command += ["--bind", "127.0.0.1", "--port", str(self.port(name))]
        elif name == "proxy":
            command = ["nginx", "-c", self._proxy_config(service, home), "-e", "stderr"]
        elif service["build"]["target"] == "serve":
            # As in the serving image, these cannot be imported.
            blocked = f"import sys; sys.modules.update(dict.fromkeys({excluded_from_serving()}))"
            run = f"{blocked}; from everseg.cli import main; main()"
            command = [sys.executable, "-c", run, *service["command"]]
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                command, cwd=home, env=env, stdout=log, stderr=log
            )

    def _s3_options(self, home):
        """Of an option given twice, the last counts."""
        options = [f"-dir={home}", "-s3.ip.bind=127.0.0.1", "-volume.minFreeSpace=100MiB"]
        for part in ("master", "volume", "filer", "s3"):
            options += [f"-{part}.port={self.port(part)}"]
            options += [f"-{part}.port.grpc={self.port(f'{part}.grpc')}"]
        return options + [f"-{part}.localSocket={home}/{part}.sock" for part in ("filer", "s3")]

    def _proxy_config(self, service, home):
        text = Path(service["volumes"][0]["source"]).read_text()
        return proxy_config(self._on_loopback(text), home, self.port("proxy"))

    def _on_loopback(self, text):
        hosts = "|".join(self.services)
        return re.sub(rf"\b({hosts}):\d+", lambda host: f"127.0.0.1:{self.port(host[1])}", text)

    def _client(self, name, headers):
        url = f"http://127.0.0.1:{self.port(name)}"
        return httpx.Client(base_url=url, headers=headers, timeout=300)

    def _is_up(self, name):
        assert self.processes[name].poll() is None, self.log(name)
        if name == "worker":
            return True
        if name == "redis":
            sockets = psutil.Process(self.processes[name].pid).net_connections()
            return any(opened.status == psutil.CONN_LISTEN for opened in sockets)
        try:
            return self.http.get(f"http://127.0.0.1:{self.port(name)}/healthz").is_success
        except httpx.TransportError:
            return False
