"""The Kubernetes manifests and Prometheus rules in deploy/cluster."""

import kubernetes_validate
from ruamel.yaml import YAML

from streamhmm.config.loader import load_config
from tests.deploy.programs import DEPLOY_DIRECTORY, run_program

CLUSTER_DIRECTORY = DEPLOY_DIRECTORY / "cluster"


def test_manifests_match_the_schema_and_the_configuration():
    output = run_program("kustomize", "build", CLUSTER_DIRECTORY).stdout
    specs = {}
    for manifest in YAML(typ="safe").load_all(output):
        kubernetes_validate.validate(manifest, "1.32", strict=True)
        specs[manifest["kind"], manifest["metadata"]["name"]] = manifest.get("spec")
    for deployment, command in {"streamhmm-ingest": "ingest", "streamhmm-worker": "work"}.items():
        pod = specs["Deployment", deployment]["template"]["spec"]
        (container,) = pod["containers"]
        assert container["args"][:2] == ["cluster", command]
        assert container["image"] == "streamhmm:0.1.0"
        assert ("ConfigMap", pod["volumes"][0]["configMap"]["name"]) in specs

    stateful_set = specs["StatefulSet", "rabbitmq"]
    service_name = stateful_set["serviceName"]
    hosts = [f"rabbitmq-{index}.{service_name}" for index in range(stateful_set["replicas"])]
    addresses = load_config(CLUSTER_DIRECTORY / "streamhmm.yaml").cluster.addresses
    assert [address.host for address in addresses] == hosts
    peers_config = (CLUSTER_DIRECTORY / "kubernetes/peers.conf").read_text()
    assert all(f"rabbit@{host}\n" in peers_config for host in hosts)


def test_alert_rules_pass_their_promtool_tests():
    run_program("promtool", "test", "rules", CLUSTER_DIRECTORY / "rules_test.yml")
