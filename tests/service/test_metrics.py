"""What an operator sees of a request: metrics, headers and the log."""

import json

from prometheus_client.parser import text_string_to_metric_families

from tests.support import CAT, eventually


def scrape(server):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}


def test_a_request_is_counted_timed_and_logged(server):
    answer = server.http.post("/v1/segment", content=CAT.read_bytes())
    request_id, heads = answer.headers["X-Request-ID"], len(answer.json()["routed"])
    [line] = eventually(lambda: [line for line in server.log.splitlines() if request_id in line])
    assert json.loads(line).items() >= {"path": "/v1/segment", "status": 200, "release": 1}.items()

    metrics = scrape(server)
    assert metrics["everseg_requests_total", "", "/v1/segment", "200", "POST"] == 1
    for stage in ("queue", "decode", "backbone", "route", "heads", "upsample", "encode"):
        assert metrics["everseg_stage_seconds_count", stage] == 1
        assert f"{stage};dur=" in answer.headers["Server-Timing"]
    assert metrics["everseg_heads_run_total",] == heads > 0
    assert metrics["everseg_head_cache_misses_total",] == heads
    assert (metrics["everseg_live_release",], metrics["everseg_classes",]) == (1, 20)


def test_the_log_and_the_metrics_say_what_runs_the_backbone(server):
    [start] = [json.loads(line) for line in server.log.splitlines() if "precision" in line]
    [info] = [key for key in scrape(server) if key[0] == "everseg_info"]
    assert {start["runtime"], start["device"], start["precision"]} <= set(info)


def test_no_label_holds_a_clients_text(server):
    server.http.request("PURGE", "/made-up")
    server.admin.get("/v1/admin/jobs/made-up")
    answer = server.http.get("/metrics", headers={"X-Request-ID": 'made-up "id"'})
    assert "made-up" not in answer.text + answer.headers["X-Request-ID"]
    assert "PURGE" not in answer.text
    assert 'route="/v1/admin/jobs/{id}"' in answer.text
