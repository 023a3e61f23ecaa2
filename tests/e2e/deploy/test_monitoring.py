"""The alert rules and the dashboard, against Prometheus's own tool and a live server's metrics."""

import json
import re

import yaml
from harness import output_of, tool
from web import metrics

from tools.paths import ROOT

ALERTS = ROOT / "deploy" / "monitoring" / "alerts.yaml"
DASHBOARD = ALERTS.with_name("dashboard.json")
RULES = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}

HEALTHY = {
    "ready{}": "1+0x40",
    "live{}": "1+0x40",
    "log_lines_dropped_total{}": "0+0x40",
    'load_progress_ratio{,stage="weights"}': "1+0x40",
    "restarts_total{}": "0+0x40",
    "preemptions_total{}": "0+1x40",
    'requests_total{,outcome="completed"}': "0+100x40",
    'requests_total{,outcome="failed"}': "0+0x40",
    'requests_total{,outcome="refused"}': "0+1x40",
    'time_to_first_token_seconds_bucket{,le="1"}': "0+100x40",
    'time_to_first_token_seconds_bucket{,le="60"}': "0+100x40",
    'time_to_first_token_seconds_bucket{,le="+Inf"}': "0+100x40",
}
TROUBLES = [
    ({}, None),
    ({"ready{}": "0+0x40", 'load_progress_ratio{,stage="weights"}': "0+0.01x40"}, None),
    ({"ready{}": "1 1 stale"}, "PlimsollGone"),
    ({"ready{}": "0+0x40"}, "PlimsollNotReady"),
    ({"live{}": "1+0x20 0+0x20"}, "PlimsollNotAlive"),
    ({"log_lines_dropped_total{}": "0+0x20 9+0x20"}, "PlimsollLogDropped"),
    ({"restarts_total{}": "0+0x20 1+0x20"}, "PlimsollRanksRestarted"),
    ({'requests_total{,outcome="failed"}': "0+5x40"}, "PlimsollRequestsFail"),
    ({'requests_total{,outcome="refused"}': "0+20x40"}, "PlimsollRequestsRefused"),
    ({"preemptions_total{}": "0+30x40"}, "PlimsollCacheTooSmall"),
    ({'time_to_first_token_seconds_bucket{,le="1"}': "0+50x40"}, "PlimsollSlowFirstToken"),
]


def test_each_alert_fires_on_its_own_trouble_alone(tmp_path):
    def case(changes, alert):
        series = [
            {"series": "plimsoll_" + name.replace("{", '{instance="a",model_name="m"'), "values": values}
            for name, values in {**HEALTHY, **changes}.items()
        ]
        firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
        query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "35m"}
        return {
            "interval": "1m",
            "input_series": series,
            "promql_expr_test": [{**query, "exp_samples": firing}],
        }

    assert {alert for _, alert in TROUBLES} - {None} == set(RULES)
    cases = tmp_path / "cases.yaml"
    cases.write_text(
        json.dumps({"rule_files": [str(ALERTS)], "tests": [case(*trouble) for trouble in TROUBLES]})
    )
    assert "SUCCESS" in output_of(tool("promtool"), "test", "rules", cases)


def test_the_dashboards_queries_parse(tmp_path):
    queries = [
        target["expr"] for panel in json.loads(DASHBOARD.read_text())["panels"] for target in panel["targets"]
    ]
    rules = [{"record": f"q{i}", "expr": q.replace("$__rate_interval", "1m")} for i, q in enumerate(queries)]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(queries)} rules found" in output_of(
        tool("promtool"), "check", "rules", tmp_path / "rules.yaml"
    )


def test_both_use_only_metrics_that_a_server_has(serve, model):
    served = {name.partition("{")[0] for name in metrics(serve(model()))}
    for file in (ALERTS, DASHBOARD):
        used = set(re.findall(r"plimsoll_\w+", file.read_text()))
        assert used and used <= served
