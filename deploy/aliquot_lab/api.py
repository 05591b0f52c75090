"""A small blocking client of the Kubernetes API, on plain dictionaries."""

import base64
import json
import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import urllib3

from aliquot_lab.errors import LabError

Manifest = dict[str, Any]


class ApiError(LabError):
    """`status` is the HTTP status, or 0 when there was no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def write_kubeconfig(path: Path, server: str, ca_file: Path, token: str) -> Path:
    authority = base64.b64encode(ca_file.read_bytes()).decode()
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": {"server": server, "certificate-authority-data": authority}}],
        "users": [{"name": "lab", "user": {"token": token}}],
        "contexts": [{"name": "aliquot-lab", "context": {"cluster": "lab", "user": "lab"}}],
        "current-context": "aliquot-lab",
    }
    path.touch(0o600)
    path.write_text(json.dumps(config, indent=2))
    return path


class Api:
    def __init__(self, server: str, ca_file: Path, token: str) -> None:
        self.server = server
        self._pool = urllib3.PoolManager(
            maxsize=32,
            headers={"Authorization": f"Bearer {token}"},
            ssl_context=ssl.create_default_context(cafile=ca_file),
            retries=False,
            timeout=60,
        )

    def get(self, path: str) -> Manifest:
        return self._call("GET", path)

    def items(self, path: str) -> list[Manifest]:
        return list(self.get(path)["items"])

    def create(self, path: str, body: Manifest) -> Manifest:
        return self._call("POST", path, body)

    def patch(self, path: str, body: Manifest) -> Manifest:
        """A JSON merge patch: None removes a key."""
        return self._call("PATCH", path, body, "application/merge-patch+json")

    def delete(self, path: str, *, grace_seconds: int | None = None) -> None:
        """Deletes an object or a collection. What is already gone is no error."""
        try:
            self._call(
                "DELETE", path, {"gracePeriodSeconds": grace_seconds, "propagationPolicy": "Background"}
            )
        except ApiError as error:
            if error.status != 404:
                raise

    def lines(self, path: str) -> Iterator[bytes]:
        """Each line of a watch, as it arrives. A refusal is one line: its Status."""
        try:
            yield from self._pool.request("GET", self.server + path, preload_content=False)
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(0, f"The API server broke off GET {path}: {error}") from error

    def ready(self) -> bool:
        return self.request("GET", "/readyz").status == 200

    def token_for(self, namespace: str, account: str) -> str:
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return str(self.create(path, {"spec": {"expirationSeconds": 365 * 86400}})["status"]["token"])

    def request(
        self, method: str, path: str, body: Manifest | None = None, content_type: str = "application/json"
    ) -> urllib3.BaseHTTPResponse:
        try:
            return self._pool.request(
                method,
                self.server + path,
                body=None if body is None else json.dumps(body),
                headers={**self._pool.headers, "Content-Type": content_type},
            )
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(0, f"The API server did not answer {method} {path}: {error}") from error

    def _call(
        self, method: str, path: str, body: Manifest | None = None, content_type: str = "application/json"
    ) -> Manifest:
        response = self.request(method, path, body, content_type)
        if response.status >= 400:
            is_status = response.data.startswith(b"{")
            message = (is_status and response.json().get("message")) or response.data.decode()
            raise ApiError(response.status, f"{method} {path}: {message}")
        return dict(response.json())
