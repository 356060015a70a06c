"""moto, gcp-storage-emulator and Azurite. Tests fill and read them with other clients than ours."""

import base64
import io
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from urllib.parse import quote

import boto3
import pyarrow.parquet as pq
import requests
from azure.storage.blob import ContainerClient

from tests import servers, support
from tests.stores.proxies import http_proxy

AZURITE = os.getenv("AZURITE", support.ROOT / "build" / "azurite" / "start")
AZURE_KEY = base64.b64encode(b"hush-hush-hush-hush").decode()


class Store:
    def __init__(self):
        self.port = servers.free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def is_up(self):
        socket.create_connection(("127.0.0.1", self.port)).close()
        return True

    @contextmanager
    def lake(self):
        with http_proxy(self.port) as self.proxy:
            self.environment = self.settings(self.proxy.url)
            yield self
        self.clear()

    def put_table(self, key, table):
        pq.write_table(table, content := io.BytesIO(), row_group_size=max(len(table) // 6, 100))
        self.put(key, content.getvalue())

    def put_folder(self, key, folder):
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            self.put(f"{key}/{path.relative_to(folder)}", path.read_bytes())

    def table(self, key):
        return pq.read_table(io.BytesIO(self.get(key)))


class S3(Store):
    root, options = "s3://lake", {}

    def command(self):
        return [servers.BIN / "moto_server", "--host", "127.0.0.1", "--port", self.port]

    def settings(self, url):
        return {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "hush-hush",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def create(self):
        keys = {"aws_access_key_id": "testing", "aws_secret_access_key": "hush-hush"}
        client = boto3.resource("s3", "us-east-1", endpoint_url=self.url, **keys)
        self.bucket = client.create_bucket(Bucket="lake")

    def put(self, key, content):
        self.bucket.put_object(Key=key, Body=content)

    def get(self, key):
        return self.bucket.Object(key).get()["Body"].read()

    def keys(self):
        return [found.key for found in self.bucket.objects.all() if not found.key.endswith("/")]

    def clear(self):
        self.bucket.objects.all().delete()


class Google(Store):
    root, options = "gs://lake", {}

    def command(self):
        address = ("--host", "127.0.0.1", "--port", self.port)
        return [sys.executable, "-m", "gcp_storage_emulator", "start", *address, "--in-memory"]

    def settings(self, url):
        return {"STORAGE_EMULATOR_HOST": url}

    def ask(self, method, path, **options):
        (response := requests.request(method, self.url + path, **options)).raise_for_status()
        return response

    def create(self):
        self.ask("POST", "/storage/v1/b", json={"name": "lake"})

    def put(self, key, content):
        asked = {"uploadType": "media", "name": key}
        kind = {"Content-Type": "application/octet-stream"}
        self.ask("POST", "/upload/storage/v1/b/lake/o", params=asked, data=content, headers=kind)

    def get(self, key):
        return self.ask("GET", f"/download/storage/v1/b/lake/o/{quote(key, safe='')}").content

    def keys(self):
        return sorted(o["name"] for o in self.ask("GET", "/storage/v1/b/lake/o").json()["items"])

    def clear(self):
        self.ask("GET", "/wipe")
        self.create()


class Azure(Store):
    root = "abfss://lake@shop.dfs.core.windows.net"
    options = {"env": os.environ | {"AZURITE_ACCOUNTS": f"shop:{AZURE_KEY}"}}  # noqa: RUF012

    def command(self):
        quiet = ("--silent", "--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck")
        return [AZURITE, "--blobHost", "127.0.0.1", "--blobPort", self.port, *quiet]

    def settings(self, url):
        text = f"AccountName=shop;AccountKey={AZURE_KEY};BlobEndpoint={url}/shop;"
        # With no credentials, a client would ask the machine's metadata service for some.
        return {"AZURE_STORAGE_CONNECTION_STRING": text, "IDENTITY_ENDPOINT": url}

    def create(self):
        text = self.settings(self.url)["AZURE_STORAGE_CONNECTION_STRING"]
        self.container = ContainerClient.from_connection_string(text, "lake")
        self.container.create_container()

    def put(self, key, content):
        self.container.upload_blob(key, content, overwrite=True)

    def get(self, key):
        return self.container.download_blob(key).readall()

    def keys(self):
        return list(self.container.list_blob_names())

    def clear(self):
        self.container.delete_container()
        self.container.create_container()


class Emulators(ExitStack):
    def __init__(self):
        super().__init__()
        self._started = {}

    def get(self, scheme):
        if scheme not in self._started:
            store = {"s3": S3, "gs": Google, "abfs": Azure}[scheme]()
            silent = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
            self.enter_context(
                servers.running(store.command(), store.is_up, **silent, **store.options)
            )
            store.create()
            self._started[scheme] = store
        return self._started[scheme]
