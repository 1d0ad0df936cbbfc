"""Schema registries on loopback: Apicurio, and Confluent's mock behind HTTP."""

import json
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import unquote, urlsplit
from urllib.request import ProxyHandler, build_opener

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from harness import programs
from harness.brokers import HOST, free_port
from harness.processes import Sandbox, wait_until


class Apicurio:
    def __init__(self, sandbox: Sandbox) -> None:
        port = free_port()
        self.url = f"http://{HOST}:{port}/apis/ccompat/v6"
        (jar,) = (programs.CACHE / "apicurio").glob("*-runner.jar")
        options = [f"-Dquarkus.http.host={HOST}", f"-Dquarkus.http.port={port}"]
        command = ["java", *programs.SMALL_JVM, *options, "-jar", str(jar)]
        process = sandbox.start("apicurio", command)
        wait_until("Apicurio", self._answers, process, interval=0.25, timeout=240)
        self.client = SchemaRegistryClient({"url": self.url, "timeout": 90})

    def _answers(self) -> bool:
        with suppress(OSError), build_opener(ProxyHandler({})).open(f"{self.url}/subjects"):
            return True
        return False


class Mock:
    """The one registry here that has GUIDs. Confluent's client uses it without HTTP."""

    def __init__(self, tls: ssl.SSLContext | None = None, login: str | None = None) -> None:
        self.client: Any = SchemaRegistryClient.new_client({"url": "mock://"})
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def respond(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                path = [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]
                try:
                    allowed = self.headers.get("Authorization") == login
                    status, reply = (200, answer(path, body)) if allowed else (401, {})
                except SchemaRegistryError:
                    status, reply = 404, {"error_code": 40403}
                self.send_response(status)
                self.send_header("Content-Length", str(len(json.dumps(reply))))
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

            do_GET = do_POST = respond  # noqa: N815

        self._server = ThreadingHTTPServer((HOST, 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self._server.server_port}"

    def _answer(self, path: list[str], body: bytes) -> Any:
        match path:
            case ["schemas", "ids", number]:
                return self.client.get_schema(int(number)).to_dict()
            case ["schemas", "guids", guid]:
                return self.client.get_schema_by_guid(guid).to_dict()
            case ["subjects", subject, "versions", "latest"]:
                return self.client.get_latest_version(subject).to_dict()
            case ["subjects", subject, "versions", version]:
                return self.client.get_version(subject, int(version)).to_dict()
            case _:
                sent = json.loads(body)
                schema = Schema(sent["schema"], sent.get("schemaType", "AVRO"))
                return self.client.register_schema_full_response(path[1], schema).to_dict()

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
