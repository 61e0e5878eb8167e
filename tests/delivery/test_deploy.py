import sqlite3
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from tests.support import ROOT, program, run, visitors

PROMETHEUS = ROOT / "deploy" / "prometheus"
MANIFESTS = sorted(ROOT.glob("deploy/kubernetes/*.yaml"))
KSERVE = ROOT / "deploy" / "kserve.yaml"


def test_the_manifests_fit_the_kubernetes_schemas():
    validate = Path(sys.executable).with_name("kubernetes-validate")
    assert run(validate, "--strict", *MANIFESTS).count("passed") == 5


def test_the_manifests_name_this_versions_image():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    lines = [
        line.strip() for path in [*MANIFESTS, KSERVE] for line in path.read_text().splitlines()
    ]
    assert {line for line in lines if line.startswith("image:")} == {f"image: adclick:{version}"}


@pytest.mark.parametrize("path", [*MANIFESTS, KSERVE], ids=lambda path: path.name)
def test_every_container_runs_with_the_least_rights(path):
    pod = next(yaml.safe_load_all(path.read_text()))
    while "containers" not in pod:
        [pod] = (pod[key] for key in ("spec", "jobTemplate", "template", "predictor") if key in pod)
    [container] = pod["containers"]
    assert pod["automountServiceAccountToken"] is False
    assert {"name": "tmp", "mountPath": "/tmp"} in container["volumeMounts"]
    assert pod.get("securityContext", {}) | container["securityContext"] == {
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
        "readOnlyRootFilesystem": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
    }


def test_the_training_job_makes_the_first_model(cli):
    job = yaml.safe_load((ROOT / "deploy/kubernetes/train.yaml").read_text())
    [container] = job["spec"]["template"]["spec"]["containers"]
    with closing(sqlite3.connect("ads.db")) as database:
        visitors().to_sql("visitors", database, index=False)
    cli(*(word.replace("$(WAREHOUSE_URL)", "sqlite:///ads.db") for word in container["args"]))
    assert Path("models/current").read_text() == "v1\n"


def test_alerts_fire_on_trouble_and_not_before():
    run(program("promtool"), "check", "config", "--syntax-only", PROMETHEUS / "prometheus.yml")
    assert "SUCCESS" in run(program("promtool"), "test", "rules", PROMETHEUS / "alerts.test.yml")


def test_the_inference_services_predictor_is_a_valid_pod():
    predictor = yaml.safe_load(KSERVE.read_text())["spec"]["predictor"]
    del predictor["minReplicas"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "adclick"}, "spec": predictor}
    Path("pod.yaml").write_text(yaml.safe_dump(pod))
    validate = Path(sys.executable).with_name("kubernetes-validate")
    assert "passed" in run(validate, "--strict", "pod.yaml")


def test_the_inference_service_names_its_protocol():
    service = yaml.safe_load(KSERVE.read_text())
    [container] = service["spec"]["predictor"]["containers"]
    assert {"name": "PROTOCOL", "value": "v2"} in container["env"]
