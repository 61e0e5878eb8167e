import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from tests.support import ROOT, program, run, saved, visitors

PROMETHEUS = ROOT / "deploy" / "prometheus"
MANIFESTS = sorted(ROOT.glob("deploy/kubernetes/*.yaml"))
KSERVE = ROOT / "deploy" / "kserve.yaml"


def test_the_manifests_fit_the_kubernetes_schemas():
    validate = Path(sys.executable).with_name("kubernetes-validate")
    assert run(validate, "--strict", *MANIFESTS).count("passed") == 6


def test_the_manifests_name_this_versions_image():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    lines = [
        line.strip() for path in [*MANIFESTS, KSERVE] for line in path.read_text().splitlines()
    ]
    assert {line for line in lines if line.startswith("image:")} == {f"image: adclick:{version}"}


def test_the_training_job_waits_for_the_whole_file_and_makes_the_first_model():
    job = yaml.safe_load((ROOT / "deploy/kubernetes/train.yaml").read_text())
    [container] = job["spec"]["template"]["spec"]["containers"]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    pod = subprocess.Popen(
        container["command"] + container["args"], env=os.environ | {"PATH": path}
    )
    try:
        saved(visitors(), "visitors.csv")
        with pytest.raises(subprocess.TimeoutExpired):
            pod.wait(0.5)
    finally:
        Path("copied").touch()
    assert pod.wait(60) == 0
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


def test_the_inference_service_names_its_protocol_and_a_mode_that_allows_its_volume():
    service = yaml.safe_load(KSERVE.read_text())
    [container] = service["spec"]["predictor"]["containers"]
    assert {"name": "PROTOCOL", "value": "v2"} in container["env"]
    assert service["metadata"]["annotations"]["serving.kserve.io/deploymentMode"] == "Standard"
