"""Wires the admission service together."""

import gc
from datetime import timedelta
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from aliquot_admission.app import build_app
from aliquot_admission.certificates import SelfRenewal, ServedCertificate, follow_folder
from aliquot_admission.quotas import QuotaNamespaces
from aliquot_admission.reporting import Reporting
from aliquot_admission.settings import AdmissionSettings
from aliquot_kube import Recorder
from aliquot_runtime import Service, run_service
from aliquot_runtime.web import WebServer


async def setup(service: Service, settings: AdmissionSettings) -> None:
    rules = settings.rules()
    kube = await service.connect_kube()
    quotas = QuotaNamespaces(kube)
    rules = replace(rules, under_quota=quotas)
    recorder = Recorder(kube, component="aliquot-admission")
    certificate = ServedCertificate()
    if settings.cert_dir:
        service.start(partial(follow_folder, certificate, Path(settings.cert_dir)))
    else:
        lifetime = timedelta(seconds=settings.cert_lifetime_seconds)
        renewal = SelfRenewal(
            kube, certificate, namespace=settings.namespace, hosts=settings.hosts, lifetime=lifetime
        )
        service.start(renewal.run)
    app = build_app(rules, Reporting(service.events, recorder))
    server = WebServer(
        app, settings.http_host, settings.webhook_port, tls=certificate.context, linger_seconds=5
    )
    service.start(server.run, recorder.run, quotas.run)
    service.ready_when(server.check)
    service.ready_when(certificate.check)
    # A full collection would otherwise walk every imported module, and hold up a review while it does.
    gc.freeze()


if __name__ == "__main__":
    run_service("admission", AdmissionSettings, setup, export_in_child=True)
