"""The command line and the server, as real processes."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

from tests.support import eventually

EVERSEG = [sys.executable, "-m", "everseg"]
TOKEN = "test-token"


def run(*arguments, env=None):
    command = [*EVERSEG, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}))


def run_json(*arguments, env=None):
    result = run(*arguments, "--json", env=env)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """`http` is an anonymous client and `admin` one with the token."""

    def __init__(self, registry, *options, env=None, token=TOKEN, port=None):
        port = port or free_port()
        self.registry = registry
        self.url = f"http://127.0.0.1:{port}"
        self._command = [*EVERSEG, "serve", "--port", str(port), *map(str, options)]
        self._command += [] if registry is None else ["--registry", str(registry)]
        self._env = os.environ | ({"EVERSEG_ADMIN_TOKEN": token} if token else {}) | (env or {})
        self.http = httpx.Client(base_url=self.url, timeout=120)
        headers = {"Authorization": f"Bearer {token}"}
        self.admin = httpx.Client(base_url=self.url, timeout=120, headers=headers)

    def __enter__(self):
        self._log = tempfile.NamedTemporaryFile(suffix=".log")
        self.process = subprocess.Popen(
            self._command, env=self._env, stdout=self._log, stderr=self._log
        )
        try:
            eventually(self._ready, 300)
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_):
        self.http.close()
        self.admin.close()
        self.process.terminate()
        self.process.wait(60)
        self._log.close()

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def _ready(self):
        assert self.process.poll() is None, self.log
        try:
            return self.http.get("/readyz").is_success
        except httpx.TransportError:
            return False
