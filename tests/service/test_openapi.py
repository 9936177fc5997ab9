"""schemathesis, against a real server: no 500, and no answer outside the schema."""

import shutil
import subprocess

from tests.support import need

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]


def fuzz(server, folder, examples):
    need(shutil.which("schemathesis"), "schemathesis")
    command = ["schemathesis", "run", f"{server.url}/openapi.json", "--no-color", "--seed", "1"]
    command += ["--header", f"Authorization: {server.admin.headers['Authorization']}"]
    command += ["--checks", ",".join(CHECKS), "--phases", "coverage,fuzzing"]
    command += ["--max-examples", str(examples), "--request-timeout", "120"]
    command += ["--suppress-health-check", "all", "--generation-database", "none"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_generated_requests_find_no_fault(server, tmp_path):
    result = fuzz(server, tmp_path, examples=10)
    assert result.returncode == 0, result.stdout + result.stderr
    assert '"status": 500' not in server.log
