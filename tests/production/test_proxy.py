"""deploy/nginx.conf, before replicas that hang up."""

import re
import shutil
import subprocess
import tempfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import httpx
import psutil
import pytest

from tests.production.stack import proxy_config
from tests.support import ROOT, eventually, need
from tests.support.processes import free_port


class Flaky(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.hang_ups -= 1
        if self.server.hang_ups < 0:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)


@pytest.fixture
def proxied():
    need(shutil.which("nginx"), "nginx")
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Flaky) as replica,
        tempfile.TemporaryDirectory() as home,
    ):
        Path(home).chmod(0o755)  # nginx's workers drop root
        text, port = (ROOT / "deploy" / "nginx.conf").read_text(), free_port()
        text = re.sub(r"replica-\d:8000", f"127.0.0.1:{replica.server_port}", text)
        command = ["nginx", "-c", proxy_config(text, Path(home), port), "-e", "stderr"]
        Thread(target=replica.serve_forever, daemon=True).start()
        with subprocess.Popen(command) as nginx:
            try:
                eventually(psutil.Process(nginx.pid).net_connections)
                yield replica, f"http://127.0.0.1:{port}/v1/tags"
            finally:
                nginx.terminate()
                replica.shutdown()


def test_a_request_is_sent_again_whole_after_nginx_has_given_up_but_not_for_ever(proxied):
    replica, url = proxied
    photo = bytes(range(256)) * 8192
    replica.hang_ups = 2
    assert httpx.post(url, content=photo, timeout=30).content == photo
    replica.hang_ups = 9
    assert httpx.post(url, content=photo, timeout=30).json()["code"] == "unavailable"


def test_an_upload_over_the_limit_is_told_so(proxied):
    answer = httpx.post(proxied[1], content=bytes(97 * 2**20), timeout=30)
    assert (answer.status_code, answer.json()["code"]) == (413, "too_large")
