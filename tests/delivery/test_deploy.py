import json
import sys
from pathlib import Path

from tests.support import ROOT, program, run

PROMETHEUS = ROOT / "deploy" / "prometheus"


def test_the_manifests_fit_the_kubernetes_schemas():
    validate = Path(sys.executable).with_name("kubernetes-validate")
    assert run(validate, "--strict", *ROOT.glob("deploy/kubernetes/*.yaml")).count("passed") == 5


def test_alerts_fire_on_trouble_and_not_before():
    run(program("promtool"), "check", "config", "--syntax-only", PROMETHEUS / "prometheus.yml")
    series = {
        'up{job="adclick"}': "1x90 0x90",
        "adclick_model_load_failed": "0x90 1x90",
        "adclick_recording_up": "1x90 0x90",
        "adclick_predictions_total": "0+100x181",
        'adclick_out_of_range_total{feature="salary"}': "0+1x90 90+50x90",
        'adclick_requests_total{route="/predict",status="200"}': "0+100x181",
        'adclick_requests_total{route="/predict",status="422"}': "0+1x90 90+50x90",
        'adclick_request_duration_seconds_bucket{route="/predict",le="0.01"}': "0+100x90 9000x90",
        'adclick_request_duration_seconds_bucket{route="/predict",le="1.0"}': "0+100x181",
        'adclick_request_duration_seconds_bucket{route="/predict",le="+Inf"}': "0+100x181",
        'adclick_drift_status{feature="salary",status="drifted"}': "0x90 1x90",
        'adclick_live_evaluation{metric="normalized_entropy"}': "0.6x90 1.4x90",
        'adclick_live_evaluation{metric="rows"}': "5000x181",
        'adclick_live_evaluation{metric="baseline_click_rate"}': "0.01x181",
        'adclick_live_rows{state="shown"}': "5000x181",
        'adclick_live_rows{state="clicked"}': "50x90 0x90",
    }
    firing = 'count(ALERTS{alertstate="firing"})'
    rules = (PROMETHEUS / "alerts.yml").read_text().count("- alert:")
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {"expr": firing, "eval_time": "90m", "exp_samples": []},
            {
                "expr": firing,
                "eval_time": "175m",
                "exp_samples": [{"labels": "{}", "value": rules}],
            },
        ],
    }
    suite = {"rule_files": [str(PROMETHEUS / "alerts.yml")], "tests": [test]}
    Path("suite.yml").write_text(json.dumps(suite))
    assert "SUCCESS" in run(program("promtool"), "test", "rules", "suite.yml")
