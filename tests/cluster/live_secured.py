"""A RabbitMQ node that requires TLS with a client certificate, and authentication."""

import pytest
import trustme

from tests.cluster.rabbitmq import RabbitCluster
from tests.support.brokers import HOST, allocate_port
from tests.support.configs import POSTERIOR_FILTER, make_config

SECRET_SUBSTRING = "horse"
"""Part of every password in this module. No output may contain it."""
PASSWORD = "correct-horse/battery"


@pytest.fixture(scope="module")
def credentials_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("credentials")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    trustme.CA().cert_pem.write_to_path(directory / "other-ca.pem")
    for name, identity in {"server": HOST, "client": "client.example"}.items():
        certificate = authority.issue_cert(identity, common_name=name)
        certificate.cert_chain_pems[0].write_to_path(directory / f"{name}.pem")
        certificate.private_key_pem.write_to_path(directory / f"{name}.key")
    (directory / "password").write_text(f"{PASSWORD}\n")
    return directory


@pytest.fixture(scope="module")
def rabbitmq(credentials_directory):
    port = allocate_port()
    settings = {
        "stream.listeners.ssl.1": f"{HOST}:{port}",
        "stream.advertised_tls_host": HOST,
        "ssl_options.cacertfile": credentials_directory / "ca.pem",
        "ssl_options.certfile": credentials_directory / "server.pem",
        "ssl_options.keyfile": credentials_directory / "server.key",
        "ssl_options.verify": "verify_peer",
        "ssl_options.fail_if_no_peer_cert": "true",
        "ssl_cert_login_from": "common_name",
        "auth_mechanisms.1": "PLAIN",
        "auth_mechanisms.2": "EXTERNAL",
        "default_user": "client",
        "default_pass": PASSWORD,
    }
    env = {"RABBITMQ_ENABLED_PLUGINS": "rabbitmq_stream,rabbitmq_auth_mechanism_ssl"}
    directory = credentials_directory / "rabbitmq"
    with RabbitCluster(directory, node_count=1, settings=settings, env=env) as rabbit_cluster:
        rabbit_cluster.urls = [f"rabbitmq-stream+tls://{HOST}:{port}"]
        yield rabbit_cluster


@pytest.fixture
def create_tls_cluster(create_cluster, credentials_directory):
    def create_deployment(**overrides):
        """An override of None removes the key."""
        defaults = {"ca_file": "ca.pem", "cert_file": "client.pem", "key_file": "client.key"}
        settings = {}
        for key, value in (defaults | overrides).items():
            if value is not None:
                settings[key] = credentials_directory / value if key.endswith("_file") else value
        return create_cluster(**make_config(), partitions=1, **settings)

    return create_deployment


@pytest.mark.parametrize(
    ("credentials", "env"),
    [
        ({"username": "client", "password_file": "password"}, {}),
        ({"username": "client"}, {"STREAMHMM_CLUSTER__PASSWORD": PASSWORD}),
        ({}, {}),
    ],
    ids=["password file", "environment variable", "certificate only"],
)
def test_valid_credentials_are_accepted_and_not_logged(
    create_tls_cluster, mosquitto, connect, credentials, env
):
    cluster = create_tls_cluster(**credentials)
    client = connect(mosquitto, POSTERIOR_FILTER)
    cluster.add_ingest().start(env=env)
    cluster.add_worker().start(env=env)
    client.publish("in/a", {"w": 100})
    assert client.wait_for_json()[0]["state"] == "run"
    for process in cluster.processes:
        _, metrics_text = process.http_get("/metrics")
        assert SECRET_SUBSTRING not in process.log + metrics_text


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"username": "client", "password": "wrong-horse"}, "`cluster.password` is incorrect"),
        ({"ca_file": "other-ca.pem"}, "is not trusted"),
        ({"ca_file": "absent.pem"}, "cluster.ca_file: cannot use"),
    ],
)
def test_invalid_credentials_are_reported_without_secrets(
    create_tls_cluster, settings, expected_message
):
    cluster = create_tls_cluster(**settings)
    for command in "status", "ingest", "work":
        result = cluster.run_command(command, timeout=60)
        assert result.returncode == 2, result.stderr
        assert expected_message in result.stderr
        assert SECRET_SUBSTRING not in result.stderr
        assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("settings", "expected_key"),
    [
        ({"cert_file": None, "key_file": None}, "`cluster.cert_file`"),
        ({"vhost": "nonexistent"}, "`cluster.vhost`"),
    ],
)
def test_disconnect_during_handshake_names_the_config_key(
    create_tls_cluster, settings, expected_key
):
    """For a vhost, RabbitMQ sometimes sends an error response before it disconnects."""
    cluster = create_tls_cluster(**settings)
    result = cluster.run_command("status")
    worker = cluster.add_worker().start(ready=False)
    assert result.returncode == 2
    assert expected_key in result.stderr
    worker.wait_for_log(expected_key)
    assert not worker.is_ready()
