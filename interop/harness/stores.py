"""Object stores on loopback."""

import base64
import hmac
import socket
import subprocess
from contextlib import closing
from email.utils import formatdate
from http.client import HTTPConnection

from harness import programs
from harness.brokers import HOST, free_port
from harness.processes import Sandbox, wait_until

BUCKET = "semel"
# In the form that Garage demands.
KEY_ID, SECRET = "GK" + "0123456789ab" * 2, "5ec2e7" * 10 + "5ec2"


def environment(port: int, secret: str = SECRET) -> dict[str, str]:
    """With keys, or the client would ask the cloud's metadata address for some."""
    return {
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_ENDPOINT": f"http://{HOST}:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://{HOST}:{port}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "NO_PROXY": HOST,
    }


def _program(name: str) -> str:
    return str(programs.CACHE / "stores" / "bin" / name)


def _answers(port: int, path: str, status: bytes) -> bool:
    try:
        with socket.create_connection((HOST, port), timeout=5) as connection:
            connection.sendall(f"GET {path} HTTP/1.0\r\nHost: {HOST}\r\n\r\n".encode())
            return status in connection.recv(100)
    except OSError:
        return False


class Minio:
    def __init__(self, sandbox: Sandbox) -> None:
        self.port, data = free_port(), sandbox.directory / "minio"
        (data / BUCKET).mkdir(parents=True)
        settings = {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET}
        settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(sandbox.directory)}
        command = [_program("minio"), "server", f"--address={HOST}:{self.port}", str(data)]
        self.process = sandbox.start("minio", command, env=settings)
        health = "/minio/health/cluster"
        wait_until("MinIO", lambda: _answers(self.port, health, b" 200 "), self.process)


class Garage:
    """It ignores conditional writes."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.port, home = free_port(), sandbox.directory / "garage"
        config = sandbox.directory / "garage.toml"
        config.write_text(f"""
            metadata_dir = "{home}/metadata"
            data_dir = "{home}/data"
            replication_factor = 1
            rpc_bind_addr = "{HOST}:{(rpc_port := free_port())}"
            rpc_public_addr = "{HOST}:{rpc_port}"
            rpc_secret = "{"ab" * 32}"
            [s3_api]
            s3_region = "us-east-1"
            api_bind_addr = "{HOST}:{self.port}"
        """)
        garage = [_program("garage"), f"--config={config}"]
        process = sandbox.start("garage", [*garage, "server"])
        wait_until("Garage", lambda: _answers(self.port, "/", b"HTTP/"), process)

        def ask(*words: str) -> str:
            return subprocess.check_output([*garage, *words], text=True, stderr=subprocess.DEVNULL)

        node = ask("node", "id", "--quiet").partition("@")[0]
        ask("layout", "assign", "--zone=here", "--capacity=1G", node)
        ask("layout", "apply", "--version=1")
        ask("key", "import", "--yes", KEY_ID, SECRET)
        ask("bucket", "create", BUCKET)
        ask("bucket", "allow", "--read", "--write", f"--key={KEY_ID}", BUCKET)


class Azurite:
    """Microsoft's emulator of Azure's Blob Storage."""

    ACCOUNT = "semelaccount"

    def __init__(self, sandbox: Sandbox) -> None:
        self.port, self.key = free_port(), base64.b64encode(SECRET.encode()).decode()
        program = programs.CACHE / "azurite" / "node_modules" / ".bin" / "azurite-blob"
        flags = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
        command = [str(program), "--blobHost", HOST, "--blobPort", str(self.port), *flags]
        accounts = {"AZURITE_ACCOUNTS": f"{self.ACCOUNT}:{self.key}"}
        process = sandbox.start("azurite", command, env=accounts)
        wait_until("Azurite", lambda: _answers(self.port, "/", b"HTTP/"), process)
        self._create_container()

    def _create_container(self) -> None:
        path = f"/{self.ACCOUNT}/{BUCKET}"
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
        signed = ["PUT", *[""] * 11, *(f"{name}:{value}" for name, value in headers.items())]
        signed += [f"/{self.ACCOUNT}{path}", "restype:container"]
        digest = hmac.digest(SECRET.encode(), "\n".join(signed).encode(), "sha256")
        headers["Authorization"] = f"SharedKey {self.ACCOUNT}:{base64.b64encode(digest).decode()}"
        with closing(HTTPConnection(HOST, self.port)) as connection:
            connection.request("PUT", f"{path}?restype=container", headers=headers)
            answer = connection.getresponse()
            assert answer.status == 201, answer.read()

    def environment(self) -> dict[str, str]:
        """With a key, or the client would ask the cloud's metadata address for one."""
        return {
            "AZURE_STORAGE_ACCOUNT_NAME": self.ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": self.key,
            "AZURE_STORAGE_USE_EMULATOR": "true",
            "AZURITE_BLOB_STORAGE_URL": f"http://{HOST}:{self.port}",
            "NO_PROXY": HOST,
        }
