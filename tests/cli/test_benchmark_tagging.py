"""`everseg benchmark tagging`"""

from tests.support.processes import run, run_json
from tests.support.tagged import write_tagged


def test_it_reports_as_json_as_a_table_and_as_a_curve(tmp_path):
    command = ["benchmark", "tagging", write_tagged(tmp_path / "data"), "--protocol", "B0-C1"]
    command += ["--work", tmp_path / "work"]
    result = run_json(*command, "--curve", tmp_path / "curve.svg")
    assert (result["method"], result["protocol"], result["setting"]) == ("default", "B0-C1", "A")
    assert result["avg_map"] == sum(step["map"] for step in result["steps"]) / 2
    assert "<svg" in (tmp_path / "curve.svg").read_text()
    last_row = run(*command).stdout.splitlines()[-1].split()
    assert last_row[:3] == ["default", f"{result['avg_map']:.1f}", f"{result['last_map']:.1f}"]


def test_a_bad_protocol_exits_with_its_cause(tmp_path):
    result = run("benchmark", "tagging", tmp_path, "--protocol", "15-1")
    assert result.returncode == 2 and "such as B10-C2" in result.stderr
