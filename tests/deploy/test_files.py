import json
import re
import runpy
import sys
from pathlib import Path

import kubernetes_validate
from ruamel.yaml import YAML

from streamhmm.hmm.emissions.registry import FAMILY_CLASS_PATHS
from tests.deploy.programs import DEPLOY_DIRECTORY, run_program


def test_prometheus_rule_tests_pass_and_cover_every_alert():
    rules_path = DEPLOY_DIRECTORY / "prometheus/rules.yml"
    suite_path = DEPLOY_DIRECTORY / "prometheus/rules_test.yml"
    run_program("promtool", "check", "config", DEPLOY_DIRECTORY / "prometheus/prometheus.yml")
    run_program("promtool", "test", "rules", suite_path)
    tested_alerts = re.findall(r"alertname: (\w+)\n +exp_alerts:", suite_path.read_text())
    assert set(tested_alerts) == set(re.findall(r"- alert: (\w+)", rules_path.read_text()))


def test_compose_binds_to_loopback_and_mounts_existing_files():
    result = run_program(
        "docker-compose", "--file", DEPLOY_DIRECTORY / "compose.yaml", "config", "--format", "json"
    )
    stack = json.loads(result.stdout)
    services = stack["services"].values()
    ports = [port for service in services for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    volumes = [volume for service in services for volume in service.get("volumes", [])]
    mounted_paths = [volume["source"] for volume in volumes if volume["type"] == "bind"]
    mounted_paths += [config["file"] for config in stack["configs"].values()]
    assert mounted_paths and all(Path(file).exists() for file in mounted_paths)


def test_systemd_unit_is_valid_and_sandboxed(tmp_path):
    unit_path = tmp_path / "streamhmm.service"
    unit_text = (DEPLOY_DIRECTORY / unit_path.name).read_text()
    unit_path.write_text(unit_text.replace("/opt/streamhmm/bin", str(Path(sys.executable).parent)))
    assert unit_path.name not in run_program("systemd-analyze", "verify", unit_path).stderr
    run_program("systemd-analyze", "security", "--offline=true", "--threshold=20", unit_path)


def test_kubernetes_manifests_match_the_schema():
    manifests = list(
        YAML(typ="safe").load_all(run_program("kustomize", "build", DEPLOY_DIRECTORY).stdout)
    )
    for manifest in manifests:
        kubernetes_validate.validate(manifest, "1.32", strict=True)
    manifest_by_kind = {manifest["kind"]: manifest for manifest in manifests}
    config = manifest_by_kind["StatefulSet"]["spec"]["template"]["spec"]["volumes"][0]["configMap"]
    assert config["name"] == manifest_by_kind["ConfigMap"]["metadata"]["name"]


def test_image_compiles_every_emission_family():
    engine = runpy.run_path(DEPLOY_DIRECTORY / "image/warm.py", run_name="__main__")["engine"]
    for pipeline in engine.pipelines.values():
        families = {emission.type for emission in pipeline.spec.model.emissions.values()}
        assert families == set(FAMILY_CLASS_PATHS)
    assert {pipeline.model.continuous for pipeline in engine.pipelines.values()} == {False, True}
