"""The deployment files pass their own tools, and what those tools are known to miss."""

import json
import re
import shutil
import subprocess
import tomllib

import pytest
import redis
import yaml
from packaging.requirements import Requirement
from typer.main import get_command

from everseg.cli import app
from tests.production.stack import SECRETS, compose_config, excluded_from_serving
from tests.support import ROOT, eventually, need

DOCKERFILE = (ROOT / "Dockerfile").read_text()
DEPLOY = ROOT / "deploy"
MONITORING = DEPLOY / "monitoring"


def check(program, *arguments):
    need(shutil.which(program), program)
    result = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_dockerfile_is_clean_and_copies_only_what_it_is_sent():
    check("hadolint", ROOT / "Dockerfile")
    sent = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert all((ROOT / path).exists() for path in sent)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    copied = " ".join(
        re.findall(r"^COPY (?!--from|\. )(.+) \S+$", DOCKERFILE, re.MULTILINE)
    ).split()
    assert copied
    for path in copied + project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
        assert path in sent or path.split("/")[0] in sent, path
    assert re.findall(r"^USER (.+)", DOCKERFILE, re.MULTILINE) == ["10001"]
    assert "torch" in excluded_from_serving()


def test_the_cuda_image_asks_for_a_gpu_and_does_not_fall_back():
    [stage] = re.findall(r"^FROM runtime AS cuda$(.+?)^FROM", DOCKERFILE, re.M | re.S)
    for setting in ("EVERSEG_DEVICE=cuda", "NVIDIA_VISIBLE_DEVICES=all", "cuda>=13.0,arch>=7.5"):
        assert setting in stage


@pytest.mark.parametrize("overrides", [[], ["deploy/compose.gpu.yml"]])
def test_compose_builds_what_exists_pins_the_rest_and_publishes_only_the_proxy(overrides):
    services = json.loads(compose_config(*overrides).stdout)["services"]
    targets = re.findall(r"^FROM runtime AS (\S+)", DOCKERFILE, re.MULTILINE)
    for service in services.values():
        if build := service.get("build"):
            assert (ROOT / build["context"] / build["dockerfile"]).is_file()
            assert build["target"] in targets
        else:
            assert re.search(r":\d+\.\d+", service["image"])
    assert [name for name, service in services.items() if "ports" in service] == ["proxy"]
    assert not any(service.get("entrypoint") for service in services.values())  # It drops root.
    assert services["worker"]["build"]["target"] == ("cuda" if overrides else "cpu")


@pytest.mark.parametrize("secret", SECRETS)
def test_compose_has_no_default_secret(secret):
    result = compose_config(env=SECRETS | {secret: ""})
    assert result.returncode != 0
    assert secret in result.stderr


@pytest.mark.parametrize(("folder", "gpus"), [("kubernetes", 0), ("kubernetes-gpu", 2)])
def test_every_kubernetes_resource_is_valid_and_no_pod_gets_service_links(folder, gpus, tmp_path):
    (file := tmp_path / "all.yaml").write_text(check("kubectl", "kustomize", DEPLOY / folder))
    resources = list(yaml.safe_load_all(file.read_text()))
    # The tool lets an unknown kind through, so count what it says it checked.
    assert check("kubernetes-validate", "--strict", file).count(" passed ") == len(resources)
    pods = [r["spec"]["template"]["spec"] for r in resources if r["kind"] in {"Deployment", "Job"}]
    assert [pod["enableServiceLinks"] for pod in pods] == [False] * 4
    containers = [one for pod in pods for one in pod["containers"]]
    on_gpus = [one for one in containers if "nvidia.com/gpu" in one["resources"]["limits"]]
    assert [one["image"] for one in on_gpus] == ["registry.example.com/everseg-cuda:0.1.0"] * gpus
    [redis_image] = [one["image"] for one in containers if one["name"] == "redis"]
    assert f"image: {redis_image}\n" in (ROOT / "docker-compose.yml").read_text()


def test_the_lock_meets_the_bounds_and_the_bounds_admit_one_cuda():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    locked = dict(line.split("==") for line in (DEPLOY / "lock.txt").read_text().split())
    listed = map(Requirement, project["dependencies"] + project["optional-dependencies"]["dev"])
    bounds = {one.name: one.specifier for one in listed if one.name != "everseg"}
    assert [name for name, bound in bounds.items() if locked[name] not in bound] == []
    assert "1.26" not in bounds["onnxruntime-gpu"] and "2.10" not in bounds["torch"]  # CUDA 12


def test_every_variable_that_a_deployment_sets_is_one_that_is_read():
    variables = re.compile(r"EVERSEG_[A-Z_]+")
    commands = get_command(app).commands.values()
    read = {"EVERSEG_CACHE", *(flag.envvar for command in commands for flag in command.params)}
    files = [ROOT / "Dockerfile", ROOT / "docker-compose.yml", *DEPLOY.rglob("*.y*ml")]
    assert {name for file in files for name in variables.findall(file.read_text())} <= read


def test_the_alerts_fire_and_the_dashboard_queries_parse(tmp_path):
    check("promtool", "test", "rules", MONITORING / "alerts.test.yml")
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [t["expr"].replace("$__rate_interval", "1m") for p in panels for t in p["targets"]]
    rules = [{"record": f"query{index}", "expr": query} for index, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(yaml.dump({"groups": [{"name": "all", "rules": rules}]}))
    check("promtool", "check", "rules", tmp_path / "rules.yml")


def test_the_scrape_settings_send_a_key():
    files = [MONITORING / f"scrape.{platform}.yml" for platform in ("compose", "kubernetes")]
    # Only the first: Debian's promtool is built without Kubernetes discovery.
    check("promtool", "check", "config", "--syntax-only", files[0])
    for file in files:
        [job] = yaml.safe_load(file.read_text())["scrape_configs"]
        assert job["job_name"] == "everseg" and job["authorization"]["credentials_file"]


def test_the_dashboard_and_alerts_use_only_metrics_that_a_replica_has(stack):
    """One needs `--follow`, and is tested with it."""
    client = stack.replicas["replica-1"]
    client.post("/v1/tags", content=(ROOT / "docs" / "images" / "cat.jpg").read_bytes())
    names = re.compile(r"\b(?:everseg|process)_\w+")
    used = {name for file in MONITORING.iterdir() for name in names.findall(file.read_text())}
    assert used - set(names.findall(client.get("/metrics").text)) == {"everseg_alias_release"}


def test_redis_needs_its_password_and_replicas_their_own_names(stack):
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", stack.port("redis")).ping()
    eventually(lambda: "everseg_redis_up 1" in stack.replicas["replica-1"].get("/metrics").text)
    hosts = ("page.example", "replica-1:8000", "localhost:8000")
    statuses = [stack.http.get("/healthz", headers={"Host": host}).status_code for host in hosts]
    assert statuses == [421, 200, 200]
