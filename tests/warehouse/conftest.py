import json
import secrets
import time
import warnings

import httpx
import pytest
from obstore.store import S3Store

from tests import support

# Each key's secret is its own name.
RIGHTS = {"writer": ["Read", "List", "Write"], "reader": ["Read", "List"]}


class Seaweed:
    """SeaweedFS, which speaks S3, on loopback."""

    def __init__(self, folder):
        identities = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": key}], "actions": rights}
            for key, rights in RIGHTS.items()
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        parts = [f"{part}.port" for part in ("master", "volume", "filer", "s3")]
        parts += [f"{part}.grpc" for part in parts]
        ports = dict(zip(parts, support.free_ports(len(parts)), strict=True))
        command = [support.program("weed"), "server", "-s3", "-ip=127.0.0.1", f"-dir={folder}"]
        command += [f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
        command += ["-volume.max=200", "-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=0"]
        command += [f"-{name}={port}" for name, port in ports.items()]
        self.server = support.Server(command, ports["s3.port"], folder / "log", ready="/status")
        self._filer = f"http://127.0.0.1:{ports['filer.port']}"

    def make_bucket(self):
        httpx.post(f"{self._filer}/buckets/ads/", trust_env=False).raise_for_status()
        # The first writes may wait for 15 s, while the server makes its volumes.
        for _ in range(3):
            self.objects("s3://ads").put("first", b"first")
            time.sleep(0.2)

    def objects(self, url):
        keys = {"access_key_id": "writer", "secret_access_key": "writer"}
        options = {"allow_http": True, "timeout": "120s"}
        return S3Store.from_url(url, **keys, endpoint=self.server.url, client_options=options)


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    store = Seaweed(tmp_path_factory.mktemp("seaweed"))
    try:
        store.server.ready()
        store.make_bucket()
        yield store
    finally:
        store.server.process.kill()
        store.server.stop()


@pytest.fixture
def bucket(seaweed, monkeypatch):
    """A new model folder in a bucket, which commands take by default."""
    url = f"s3://ads/{secrets.token_hex(4)}/models"
    monkeypatch.setenv("AWS_ENDPOINT_URL", seaweed.server.url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "writer")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "writer")
    monkeypatch.setenv("ADCLICK_MODELS", url)
    return url


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    support.program("java")
    from pyspark.sql import SparkSession

    folder = tmp_path_factory.mktemp("spark")
    options = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(folder),
    }
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        session = SparkSession.builder.master("local[2]").config(map=options).getOrCreate()
    yield session
    session.stop()
