"""A throwaway certificate authority, server certificate and user."""

import secrets
import subprocess
from pathlib import Path

from harness.brokers import HOST


class Credentials:
    def __init__(self, directory: Path) -> None:
        self.user, self.password = "tester", secrets.token_urlsafe()
        self.users_file = directory / "users"
        self.users_file.touch(mode=0o600)
        self.users_file.write_text(f"{self.user}:{self.password}\n")

        self.authority, authority_key = _certify(directory / "authority")
        self.certificate, self.key = _certify(
            directory / "server",
            *("-CA", str(self.authority), "-CAkey", str(authority_key)),
            *("-addext", f"subjectAltName=IP:{HOST}", "-addext", "basicConstraints=CA:FALSE"),
        )

    def server_flags(self) -> list[str]:
        return [
            f"--tls-cert={self.certificate}",
            f"--tls-key={self.key}",
            f"--users-file={self.users_file}",
        ]

    def client_environment(self, mechanism: str) -> dict[str, str]:
        return {
            "INTEROP_CA_FILE": str(self.authority),
            "INTEROP_MECHANISM": mechanism,
            "INTEROP_USER": self.user,
            "INTEROP_PASSWORD": self.password,
        }


def _certify(stem: Path, *extra: str) -> tuple[Path, Path]:
    certificate, key = stem.with_suffix(".pem"), stem.with_suffix(".key")
    command = [
        *("openssl", "req", "-x509", "-days", "1", "-subj", f"/CN={stem.name}", "-noenc"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
        *("-out", str(certificate), "-keyout", str(key), *extra),
    ]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key
