"""A real MQTT broker on loopback."""

import getpass
import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress

import pytest

PASSWORD = "open sesame"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def installed():
    return shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(
        "mosquitto is not installed"
    )


class Mosquitto:
    """Nobody may publish to the topic "forbidden". If it `is_secured`, it needs TLS and a password."""

    def __init__(self, program, folder, *, is_secured=False):
        self._paho, self._program = pytest.importorskip("paho.mqtt.client"), program
        self.port, self._folder, self._is_secured = free_port(), folder, is_secured
        self.address = {"port": self.port} | ({"user": "plant", "tls": True} if is_secured else {})
        (folder / "topics").write_text("user plant\n" * is_secured + "topic #\ntopic deny forbidden\n")
        if is_secured:
            certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem"
            certify += " -out certificate.pem -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
            for command in (certify.split(), ["mosquitto_passwd", "-c", "-b", "passwords", "plant", PASSWORD]):
                subprocess.run(command, cwd=folder, check=True, capture_output=True)

    @property
    def log(self):
        return (self._folder / "mosquitto.log").read_text()

    def start(self, anonymous="true", more_settings=()):
        settings = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1", "max_queued_messages 0"]
        settings += ["set_tcp_nodelay true"]
        settings += ["acl_file topics", "log_type notice", "log_type subscribe", "log_type error"]
        secured = ["password_file passwords", "certfile certificate.pem", "keyfile key.pem"]
        settings += secured if self._is_secured else [f"allow_anonymous {anonymous}"]
        (self._folder / "mosquitto.conf").write_text("\n".join([*settings, *more_settings, ""]))
        with (self._folder / "mosquitto.log").open("w") as log:
            self._process = subprocess.Popen([self._program, "-c", "mosquitto.conf"], cwd=self._folder, stderr=log)
        while self._process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.02)
        pytest.fail(f"mosquitto did not start: {self.log}")

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def publish(self, topic, message, retain=False):
        self.publish_all([(topic, message)], retain=retain)

    def publish_all(self, messages, qos=1, pause=0.0, retain=False):
        """Returns once the broker has them all."""
        client = self._paho.Client(self._paho.CallbackAPIVersion.VERSION2)
        if self._is_secured:
            client.username_pw_set("plant", PASSWORD)
            client.tls_set(self._folder / "certificate.pem")
        client.connect("127.0.0.1", self.port)
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while not client.is_connected():
            assert not client.loop(1)
        for first in range(0, len(messages), 20):
            *_, last = [client.publish(topic, message, qos, retain) for topic, message in messages[first : first + 20]]
            while not last.is_published():
                assert not client.loop(1)
            time.sleep(pause)
        client.disconnect()
