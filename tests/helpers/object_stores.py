"""Object stores on loopback: moto's S3 behind a proxy that misbehaves, and a mock of GCS."""

import contextlib
import http.client
import json
import logging
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server

SECRETS = {
    "AWS_ACCESS_KEY_ID": "hush-key-id",
    "AWS_SECRET_ACCESS_KEY": "hush-secret-key",
    "AWS_SESSION_TOKEN": "hush-session-token",
}


def forget_cloud_settings(monkeypatch):
    """Leaves the SDKs no way to this machine's credentials, or to its metadata service."""
    for name in list(os.environ):
        if (
            name.upper().startswith(("AWS_", "GOOGLE_", "CLOUD_STORAGE_"))
            or "PROXY" in name.upper()
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)


@contextlib.contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        store = self.server
        with store.lock:
            store.requests.append((self.command, self.path, self.headers))
            fault = store.fault(self)
        if fault == "drop":
            self.close_connection = True
            return
        status, headers, body = (fault, {}, b"") if isinstance(fault, int) else store.answer(self)
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection = fault == "cut"
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    do_HEAD = do_GET


class Store(ThreadingHTTPServer):
    """`fault` sees each request first. It returns None, a status, "drop" (no answer) or "cut"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.requests = []
        self.fault = lambda request: None

    def upload(self, folder):
        """Returns the address that stands for the folder."""
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(f"{folder.name}/{path.relative_to(folder)}", path.read_bytes())
        return f"{self.bucket}/{folder.name}"


class S3(Store):
    bucket = "s3://clicks"

    def __init__(self, moto):
        super().__init__()
        self.moto = moto
        self.client = moto.app.test_client()
        self.send("put", "")

    def send(self, method, key, data=b"", headers=None):
        headers = {"Authorization": "any", "Content-Type": "text/plain", **(headers or {})}
        assert (
            getattr(self.client, method)(
                quote(f"/clicks/{key}"), data=data, headers=headers
            ).status_code
            < 300
        )

    def put(self, key, data, public=False):
        self.send("put", key, data, {"x-amz-acl": "public-read"} if public else {})

    def answer(self, request):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.moto.port)) as moto:
            moto.request(request.command, request.path, headers=request.headers)
            reply = moto.getresponse()
            headers = {name.title(): value for name, value in reply.getheaders()}
            headers.pop("Connection", None)
            return reply.status, headers, reply.read()


@contextlib.contextmanager
def s3_store(monkeypatch):
    from moto.s3.models import s3_backends

    forget_cloud_settings(monkeypatch)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    s3_backends.reset()
    moto = make_server("127.0.0.1", 0, create_backend_app("s3"), threaded=True)
    with serving(moto), serving(S3(moto)) as store:
        for name, value in {**SECRETS, "AWS_ENDPOINT_URL": store.url}.items():
            monkeypatch.setenv(name, value)
        yield store


class Gcs(Store):
    """The reading part of the JSON API, with pages of three entries."""

    bucket = "gs://clicks"

    def __init__(self):
        super().__init__()
        self.objects = {}

    def put(self, key, data):
        self.objects[key] = (data, self.objects.get(key, (b"", 0))[1] + 1)

    def describe(self, key):
        data, generation = self.objects[key]
        return {
            "bucket": "clicks",
            "name": key,
            "size": str(len(data)),
            "generation": str(generation),
            "updated": "2025-01-02T03:04:05.678Z",
        }

    def page(self, query):
        prefix, start = query.get("prefix", ""), int(query.get("pageToken") or 0)
        names = set()
        for key in self.objects:
            if key.startswith(prefix):
                name, slash, _ = key[len(prefix) :].partition("/")
                names.add(prefix + name + slash if query.get("delimiter") else key)
        shown = sorted(names)[start : start + 3]
        return {
            "items": [self.describe(name) for name in shown if name in self.objects],
            "prefixes": [name for name in shown if name not in self.objects],
            "nextPageToken": str(start + 3) if start + 3 < len(names) else "",
        }

    def answer(self, request):
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query))
        bucket, is_object, key = url.path.removeprefix("/storage/v1/b/").partition("/o")
        key = unquote(key[1:])
        missing = 404, {}, b'{"error": {"code": 404, "message": "Not Found"}}'
        if bucket != "clicks" or (key and key not in self.objects):
            return missing
        if query.get("alt") != "media":
            reply = (
                self.describe(key) if key else self.page(query) if is_object else {"name": bucket}
            )
            return 200, {}, json.dumps(reply).encode()
        data, generation = self.objects[key]
        if query.get("generation", str(generation)) != str(generation):
            return missing
        if "Range" not in request.headers:
            return 200, {"x-goog-generation": generation}, data
        first, last = request.headers["Range"].removeprefix("bytes=").split("-")
        first, last = int(first), min(int(last or len(data)), len(data) - 1)
        headers = {
            "Content-Range": f"bytes {first}-{last}/{len(data)}",
            "x-goog-generation": generation,
        }
        return 206, headers, data[first : last + 1]


@contextlib.contextmanager
def gcs_store(monkeypatch):
    """With this endpoint Shoal is anonymous, so Google's client looks for no credentials."""
    forget_cloud_settings(monkeypatch)
    with serving(Gcs()) as store:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", store.url)
        yield store
