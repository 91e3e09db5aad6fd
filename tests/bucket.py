"""A real S3 server for tests and benchmarks: MinIO, from conda-forge's `minio-server`."""

import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from select import select
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread

import pytest

needs_minio = pytest.mark.skipif(
    not shutil.which("minio"), reason="needs MinIO's server, `minio`, on the PATH"
)


class Bucket:
    """Serves the bucket at `url` from a folder, while it is entered. Clients need `env`."""

    url = "s3://tcsweep"

    def __init__(self, folder, host="127.0.0.1", port=None):
        self._folder = Path(folder)
        self._address = (host, port or _free_port(host))
        self.env = {
            "AWS_ENDPOINT_URL": "http://{}:{}".format(*self._address),
            "AWS_ACCESS_KEY_ID": "tcsweep",
            "AWS_SECRET_ACCESS_KEY": "only-for-tests",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.env["AWS_ENDPOINT_URL_S3"] = self.env["AWS_ENDPOINT_URL"]  # which would else override it

    def __enter__(self):
        (self._folder / "data" / "tcsweep").mkdir(parents=True, exist_ok=True)  # MinIO takes it for a bucket
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        settings = {
            "MINIO_ROOT_USER": self.env["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": self.env["AWS_SECRET_ACCESS_KEY"],
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",  # it would ask its makers for a newer version
            "HOME": str(self._folder),
            "PATH": os.environ["PATH"],
        }
        command = ["minio", "server", "--quiet", "--address", "{}:{}".format(*self._address), "data"]
        with (self._folder / "log").open("ab") as log:
            self._server = subprocess.Popen(command, cwd=self._folder, env=settings, stdout=log, stderr=log)
        deadline = time.monotonic() + 60
        while not self._is_ready():
            if self._server.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"MinIO did not start: {(self._folder / 'log').read_text()}")
            time.sleep(0.05)

    def stop(self):
        self._server.kill()
        self._server.wait()

    @contextmanager
    def away(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def watched(self):
        """Gives the `env` of a way to the server, and a list that gets the head of each request on it."""
        requests, address = [], self._address

        class Relay(BaseRequestHandler):
            def handle(self):
                with socket.create_connection(address) as server, suppress(OSError):
                    while True:
                        source, *_ = select([self.request, server], [], [])[0]
                        if not (data := source.recv(2**16)):
                            return
                        if source is self.request and re.match(rb"[A-Z]+ /\S* HTTP/1", data):
                            requests.append(data.partition(b"\r\n\r\n")[0].decode())
                        (server if source is self.request else self.request).sendall(data)

        with ThreadingTCPServer((address[0], 0), Relay) as relay:
            relay.daemon_threads, relay.block_on_close = True, False
            Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
            url = "http://{}:{}".format(*relay.server_address)
            yield self.env | {"AWS_ENDPOINT_URL": url, "AWS_ENDPOINT_URL_S3": url}, requests
            relay.shutdown()

    def _is_ready(self):
        connection = HTTPConnection(*self._address, timeout=2)
        try:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()


def _free_port(host):
    with socket.create_server((host, 0)) as probe:
        return probe.getsockname()[1]
