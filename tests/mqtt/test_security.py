"""Passwords, TLS, client certificates and WebSockets."""

import shutil
import subprocess
from types import SimpleNamespace
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest
import trustme

from tests.support.brokers import HOST, allocate_port
from tests.support.configs import POSTERIOR_FILTER, make_config
from tests.support.processes import run_cli

PASSWORD = "correct-horse/battery"
CREDENTIALS = {"username": "daemon", "password": PASSWORD}
WRONG_CREDENTIALS = CREDENTIALS | {"password": "wrong-horse"}
TRUSTED_CA = {"ca_file": "../ca.pem"}
CLIENT_CERTIFICATE = {"cert_file": "../client.pem", "key_file": "../client.key"}
UNTRUSTED_CERTIFICATE = {"cert_file": "../untrusted.pem", "key_file": "../untrusted.key"}
AUTHENTICATION_ERROR = "the username or password is wrong"


class Listener(NamedTuple):
    scheme: str
    options: str


def write_certificates(directory):
    trusted_ca = trustme.CA()
    other_ca = trustme.CA()
    trusted_ca.cert_pem.write_to_path(directory / "ca.pem")
    other_ca.cert_pem.write_to_path(directory / "other-ca.pem")
    certificates = {
        "server": trusted_ca.issue_cert(HOST),
        "wrong_host": trusted_ca.issue_cert("other.example"),
        "client": trusted_ca.issue_cert("daemon.example"),
        "untrusted": other_ca.issue_cert("daemon.example"),
    }
    for name, certificate in certificates.items():
        certificate.cert_chain_pems[0].write_to_path(directory / f"{name}.pem")
        certificate.private_key_pem.write_to_path(directory / f"{name}.key")


@pytest.fixture
def secure_broker(tmp_path, start_mosquitto):
    """A broker with one listener per entry of `urls`. Test clients use its anonymous listener."""
    if not shutil.which("mosquitto_passwd"):
        pytest.skip("needs mosquitto_passwd")
    write_certificates(tmp_path)
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    accounts_path = tmp_path / "accounts"
    subprocess.run(["mosquitto_passwd", "-c", "-b", accounts_path, "daemon", PASSWORD], check=True)

    def format_tls_options(certificate_name):
        stem = tmp_path / certificate_name
        return f"cafile {tmp_path}/ca.pem\ncertfile {stem}.pem\nkeyfile {stem}.key\n"

    tls_options = format_tls_options("server")
    password_options = f"password_file {accounts_path}\n"
    anonymous_options = "allow_anonymous true\n"
    websocket_options = "protocol websockets\nsocket_domain ipv4\n"
    listeners = {
        "password": Listener("mqtt", password_options),
        "tls": Listener("mqtts", tls_options + password_options),
        "wrong_host": Listener("mqtts", format_tls_options("wrong_host") + anonymous_options),
        "mutual": Listener("mqtts", tls_options + "require_certificate true\n" + anonymous_options),
        "ws": Listener("ws", websocket_options + password_options),
        "wss": Listener("wss", websocket_options + tls_options + password_options),
    }
    urls = {}
    listener_text = ""
    for name, listener in listeners.items():
        port = allocate_port()
        urls[name] = f"{listener.scheme}://{HOST}:{port}"
        listener_text += f"listener {port} {HOST}\n{listener.options}"
    broker = start_mosquitto(prefix_text="per_listener_settings true", suffix_text=listener_text)
    broker.urls = urls
    return broker


def assert_no_secret(text):
    assert "horse" not in text
    assert "PRIVATE KEY" not in text


@pytest.mark.parametrize(
    ("listener", "settings", "env"),
    [
        ("password", CREDENTIALS, {}),
        ("password", CREDENTIALS | {"protocol": "3.1.1"}, {}),
        ("password", {"username": "daemon"}, {"STREAMHMM_BROKER__PASSWORD": PASSWORD}),
        ("password", {"username": "daemon", "password_file": "../password"}, {}),
        ("tls", CREDENTIALS | TRUSTED_CA, {}),
        ("mutual", TRUSTED_CA | CLIENT_CERTIFICATE, {}),
        ("ws", CREDENTIALS, {}),
        ("wss", CREDENTIALS | TRUSTED_CA, {}),
    ],
)
def test_each_transport_and_authentication_method_connects(
    secure_broker, connect, start_daemon, listener, settings, env
):
    config = make_config() | {"broker": {"url": secure_broker.urls[listener]} | settings}
    daemon = start_daemon(secure_broker, config, env=env)
    client = connect(secure_broker, POSTERIOR_FILTER)
    client.publish("in/a", 100)
    assert client.wait_for_json()[0]["state"] == "run"
    metrics_text = daemon.http_get("/metrics").text
    assert daemon.stop() == 0
    stored_bytes = b"".join(path.read_bytes() for path in daemon.state_dir.iterdir())
    assert_no_secret(daemon.log + metrics_text + stored_bytes.decode("latin-1"))


def test_password_in_the_url_is_used_and_never_printed(secure_broker, start_daemon):
    url = secure_broker.urls["password"].replace("//", "//daemon:correct-horse%2Fbattery@")
    daemon = start_daemon(SimpleNamespace(url=url), make_config())
    secure_broker.stop()
    daemon.wait_for_log("nothing is listening")
    assert_no_secret(daemon.log + run_cli("check", daemon.config_path).stdout)
    unescaped_url = url.replace("%2F", "/")
    daemon.reload(make_config() | {"broker": {"url": unescaped_url}})
    assert "broker.url" in daemon.log
    assert_no_secret(daemon.log)


@pytest.mark.parametrize(
    ("listener", "settings", "expected_error"),
    [
        ("password", WRONG_CREDENTIALS, AUTHENTICATION_ERROR),
        ("password", WRONG_CREDENTIALS | {"protocol": "3.1.1"}, AUTHENTICATION_ERROR),
        ("password", {}, AUTHENTICATION_ERROR),
        ("wss", WRONG_CREDENTIALS | TRUSTED_CA, AUTHENTICATION_ERROR),
        ("password", {"username": "daemon", "password_file": "missing"}, "broker.password_file"),
        ("tls", CREDENTIALS, "is not trusted"),
        ("wss", CREDENTIALS, "is not trusted"),
        ("tls", CREDENTIALS | {"ca_file": "../other-ca.pem"}, "is not trusted"),
        ("tls", CREDENTIALS | {"ca_file": "../password"}, "broker.ca_file"),
        ("wrong_host", TRUSTED_CA, "mismatch"),
        (
            "mutual",
            TRUSTED_CA | UNTRUSTED_CERTIFICATE | {"key_file": "../client.key"},
            "broker.cert_file",
        ),
    ],
)
def test_invalid_security_setting_fails_at_startup_with_the_cause(
    secure_broker, start_daemon, listener, settings, expected_error
):
    config = make_config() | {"broker": {"url": secure_broker.urls[listener]} | settings}
    daemon = start_daemon(secure_broker, config, ready=False)
    assert daemon.wait() == 2
    assert expected_error in daemon.log
    assert_no_secret(daemon.log)


@pytest.mark.parametrize(
    ("listener", "scheme", "settings", "expected_hint"),
    [
        ("mutual", "mqtts", TRUSTED_CA, "client certificate"),
        ("mutual", "mqtts", TRUSTED_CA | UNTRUSTED_CERTIFICATE, "client certificate"),
        ("tls", "mqtt", CREDENTIALS, "check the scheme"),
        ("password", "mqtts", CREDENTIALS | TRUSTED_CA, "port"),
        ("password", "ws", CREDENTIALS, "check the scheme"),
    ],
)
def test_disconnect_during_the_handshake_logs_a_hint(
    secure_broker, start_daemon, listener, scheme, settings, expected_hint
):
    url = f"{scheme}://{urlsplit(secure_broker.urls[listener]).netloc}"
    config = make_config() | {"broker": {"url": url} | settings}
    daemon = start_daemon(secure_broker, config, ready=False)
    daemon.wait_for_log(expected_hint)
    assert_no_secret(daemon.log)
