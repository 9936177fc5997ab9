import re
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

from tests.support.processes import run


def init_through(tmp_path, **env):
    """A server of the test's own refuses everything. Gives what it was asked."""
    asked = []

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(403)

        do_CONNECT = do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        env = {name: text.format(f"127.0.0.1:{server.server_port}") for name, text in env.items()}
        env |= {"EVERSEG_CACHE": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "HF_TOKEN": ""}
        done = run("init", "--registry", tmp_path / "registry", env=env)
        server.shutdown()
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "cannot download facebook/dinov2-small" in done.stderr
    return asked


def test_a_proxy_that_refuses_is_a_message(tmp_path):
    proxy = dict.fromkeys(["https_proxy", "HTTPS_PROXY"], "http://{}")
    assert init_through(tmp_path, HF_ENDPOINT="https://{}", no_proxy="", NO_PROXY="", **proxy)


def test_it_asks_for_the_weights_that_the_starters_fit(tmp_path):
    asked = init_through(tmp_path, HF_ENDPOINT="http://{}", no_proxy="*")
    assert any(re.search(r"/[0-9a-f]{40}", path) for path in asked)
    assert not any("main" in path for path in asked)
