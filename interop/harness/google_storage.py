"""A mock of the requests that a replica makes of Google Cloud Storage's XML API."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from harness.brokers import HOST


@contextmanager
def google_storage() -> Iterator[dict[str, str]]:
    """Gives the environment that leads to it. With that, the client asks nobody for a token."""
    objects: dict[str, bytearray] = {}

    class Handler(BaseHTTPRequestHandler):
        def name(self) -> str:
            return unquote(urlsplit(self.path).path).removeprefix("/").partition("/")[2]

        def answer(self, status: int, body: bytes = b"") -> None:
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Last-Modified", formatdate(usegmt=True))
            self.send_header("ETag", '"1"')
            self.end_headers()
            self.wfile.write(body)

        def do_PUT(self) -> None:
            # A new object, since Python shares the short ones.
            body = bytearray(self.rfile.read(int(self.headers["Content-Length"])))
            if self.headers["x-goog-if-generation-match"] != "0":
                objects[self.name()] = body
            self.answer(200 if objects.setdefault(self.name(), body) is body else 412)

        def do_DELETE(self) -> None:
            self.answer(404 if objects.pop(self.name(), None) is None else 204)

        def do_GET(self) -> None:
            if self.name():
                found = objects.get(self.name())
                self.answer(404 if found is None else 200, bytes(found or b""))
                return
            query = dict(parse_qsl(urlsplit(self.path).query))
            listed = [
                f"<Contents><Key>{name}</Key><Size>{len(body)}</Size>"
                "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
                for name, body in sorted(objects.copy().items())
                if name.startswith(query["prefix"]) and name > query.get("start-after", "")
            ]
            self.answer(200, f"<ListBucketResult>{''.join(listed)}</ListBucketResult>".encode())

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        account = dict.fromkeys(["private_key", "private_key_id", "client_email"], "")
        account["gcs_base_url"] = f"http://{HOST}:{server.server_port}"
        yield {
            "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps({**account, "disable_oauth": True}),
            "GOOGLE_DISABLE_BULK_DELETE": "true",
            "NO_PROXY": HOST,
        }
        server.shutdown()
