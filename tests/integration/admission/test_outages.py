"""Admission down, and its certificates expiring, lost and renewed."""

import base64
import socket
import ssl
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.client import HTTPSConnection

import pytest

from aliquot_admission.keyring import Keyring, issue
from aliquot_lab.api import ApiError
from aliquot_lab.waiting import wait_for
from tests.support.admission import CONFIGURATIONS, NAMESPACE, Namespace, Replica, dry_run, installed
from tests.support.pod_specs import container, gpu_pod, pod, visible_cards, workload

SECRET = f"/api/v1/namespaces/{NAMESPACE}/secrets/aliquot-webhook-tls"
HOSTS = ["127.0.0.1"]
# The shortest at which a replica that a loaded machine holds up for some seconds is still trusted.
LIFETIME_SECONDS = 18


@pytest.fixture(scope="module")
def admission(control_plane, tmp_path_factory):
    folder = tmp_path_factory.mktemp("admission")
    with installed(control_plane, folder, cert_lifetime_seconds=LIFETIME_SECONDS) as replica:
        yield replica


def served(replica, authorities):
    """The certificate that a new connection gets, which must verify."""
    tls = ssl.create_default_context(cadata=authorities.decode())
    with (
        socket.create_connection(("127.0.0.1", replica.port)) as plain,
        tls.wrap_socket(plain, server_hostname="127.0.0.1") as connection,
    ):
        return connection.getpeercert(binary_form=True)


def bundle(plane, configuration=CONFIGURATIONS[1]):
    return base64.b64decode(plane.api.get(configuration)["webhooks"][0]["clientConfig"].get("caBundle", ""))


def test_two_replicas_renew_their_certificate_and_are_trusted_throughout(control_plane, admission, tmp_path):
    second = Replica(tmp_path, admission.environment, cert_lifetime_seconds=LIFETIME_SECONDS).start()
    seen = {admission: set(), second: set()}

    def both_renewed():
        # Not through wait_for's "not yet": one failure is a failure.
        try:
            dry_run(control_plane)
        except ApiError as error:
            pytest.fail(str(error))
        for replica, certificates in seen.items():
            certificates.add(served(replica, bundle(control_plane)))
        return len(seen[admission] & seen[second]) >= 2

    try:
        wait_for(both_renewed, "both replicas to serve the same two certificates in turn")
    finally:
        second.stop()


def test_a_replica_that_stops_hangs_up_on_no_caller_that_is_busy(control_plane, admission, tmp_path):
    """The API server keeps its connection to a pod that has left the Service, and repeats no review."""
    leaving = Replica(tmp_path, admission.environment, cert_lifetime_seconds=LIFETIME_SECONDS).start()
    tls = ssl.create_default_context(cadata=bundle(control_plane).decode())

    def asked_to_close(connection):
        connection.request("GET", "/")
        with connection.getresponse() as answer:
            answer.read()
            return answer.will_close

    try:
        with (
            closing(HTTPSConnection("127.0.0.1", leaving.port, context=tls)) as busy,
            closing(HTTPSConnection("127.0.0.1", leaving.port, context=tls)) as idle,
        ):
            assert not asked_to_close(busy) and not asked_to_close(idle)
            leaving.process.terminate()
            wait_for(lambda: asked_to_close(busy), "the replica to ask its caller to close")
            assert leaving.process.wait(60) == 0
    finally:
        leaving.stop()


def test_a_deleted_secret_and_a_wiped_bundle_are_put_back(control_plane, admission):
    control_plane.api.delete(SECRET)
    wipe = [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]
    assert (
        control_plane.api.request("PATCH", CONFIGURATIONS[0], wipe, "application/json-patch+json").status
        == 200
    )
    wait_for(lambda: control_plane.api.get(SECRET), "the Secret")
    assert served(admission, wait_for(lambda: bundle(control_plane, CONFIGURATIONS[0]), "the bundle"))
    wait_for(lambda: dry_run(control_plane), "the API server to trust it again")


def test_an_outage_refuses_only_gpu_pods_and_ends_even_if_every_certificate_expired(namespace, admission):
    plane = namespace.plane
    namespace.create(gpu_pod())
    admission.stop()
    for manifest in (
        gpu_pod({"koordinator.sh/gpu": 50}),
        pod(initContainers=[container("first", {"volcano.sh/vgpu-number": 1})]),
        pod(annotations={"gpu-fraction": "0.5"}),
        pod(annotations={"aliquot.io/grant": "{}"}),
        gpu_pod({"aliquot.io/slot": 1}),
    ):
        with pytest.raises(ApiError, match=r'failed calling webhook "mutate\.aliquot\.io"'):
            namespace.create(manifest, dry=True)
    with pytest.raises(ApiError, match="failed calling webhook"):
        namespace.patch("pods/app", {"metadata": {"annotations": {"cards.aliquot.io/main": "all"}}})

    for plain in (pod(name="plain"), gpu_pod({"nvidia.com/gpu": 0}, name="zero")):
        assert visible_cards(namespace.create(plain)) == {"main": None}
    assert Namespace(plane, NAMESPACE).create(pod(), dry=True)
    assert namespace.create(workload("Deployment", gpu_pod()), dry=True)
    assert namespace.patch("pods/app", {"metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}}})
    assert namespace.patch("pods/app/status", {"status": {"message": "running"}})
    plane.api.delete(f"{namespace.path}/pods/app")
    assert "app" not in namespace.pods()

    long_ago = datetime.now(UTC) - timedelta(days=400)
    expired = Keyring(*(issue(HOSTS, long_ago, timedelta(days=365)) for _ in range(2)))
    plane.api.patch(SECRET, {"data": {k: base64.b64encode(v).decode() for k, v in expired.files().items()}})
    admission.start()
    wait_for(lambda: namespace.create(gpu_pod()), "a GPU pod to be admitted again")


def test_a_mounted_certificate_is_followed_and_a_half_written_one_is_not(admission, tmp_path):
    old, new = (issue(HOSTS, datetime.now(UTC), timedelta(days=1)) for _ in range(2))
    both = old.certificate + new.certificate
    (tmp_path / "tls.crt").write_bytes(old.certificate)
    (tmp_path / "tls.key").write_bytes(old.key)
    replica = Replica(tmp_path, admission.environment, cert_dir=tmp_path).start()
    try:
        (tmp_path / "tls.crt").write_bytes(new.certificate)
        wait_for(lambda: "cannot bring the certificate up to date" in replica.log.read_text(), "a complaint")
        before = served(replica, old.certificate)
        (tmp_path / "tls.key").write_bytes(new.key)
        wait_for(lambda: served(replica, both) != before, "the new certificate")
        assert served(replica, new.certificate)
    finally:
        replica.stop()
