"""The chart, installed by helm into a bare lab, where the services run as pods."""

import json
import re
import tempfile
from pathlib import Path

from aliquot_lab import readiness
from aliquot_lab.waiting import wait_for
from tests.support.chart import CHART, NAMESPACE, helm
from tests.support.lab import Lab
from tests.support.nats_server import is_replicated, wait_replicated
from tests.support.podman import ROOT, full_name

COMPONENT = "app.kubernetes.io/component"
_REFUSAL = re.compile(r"(?im)^.*(is forbidden|permissions violation|authorization violation).*$")


def load_images(podman, cluster, charts, *own):
    """Puts our own images on the nodes, and stand-ins for the published ones that those charts name."""
    flags = [
        f"--kube-version={cluster.api.get('/version')['gitVersion']}",
        "--set=nats.generateSecrets=false",
    ]
    rendered = "".join(helm("template", "aliquot", chart, *flags).stdout for chart in charts)
    published = set()
    for name, program in (("nats", "nats-server"), ("kube-scheduler", "kube-scheduler")):
        for image in set(map(full_name, re.findall(rf'image: "(\S*{name}:\S+)"', rendered))):
            podman.stand_in(image, program)
            published.add(image)
    with tempfile.TemporaryDirectory() as folder:
        cluster.import_image(podman.save(Path(folder, "images.tar"), *own, *published))


class Release:
    """The commands are those of docs/install.md."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.installed = False

    def install(self, *flags, chart=CHART):
        self._helm("install", "aliquot", chart, "--create-namespace", "--wait", *flags)
        self.installed = True

    def upgrade(self, *flags):
        [command] = re.findall(r"(?m)^helm (upgrade .*)", (ROOT / "docs/install.md").read_text())
        self._helm(*(ROOT / word if "/" in word else word for word in command.split()), *flags)
        wait_for(self._settled, "the old pods to go and the new ones to be ready")

    def uninstall(self):
        """Returns what Helm prints."""
        self.installed = False
        return self._helm("uninstall", "aliquot", "--wait")

    def pods(self, component=None):
        selector = f"{COMPONENT}={component}" if component else COMPONENT
        return self.cluster.api.items(f"/api/v1/namespaces/{NAMESPACE}/pods?labelSelector={selector}")

    def logs(self):
        flags = [f"--selector={COMPONENT}", "--all-containers", "--prefix", "--tail=-1", "--ignore-errors"]
        return self.cluster.kubectl("logs", f"--namespace={NAMESPACE}", *flags, check=False).stdout

    def check_nothing_crashed_or_was_refused(self):
        restarted = [
            (pod["metadata"]["name"], each["lastState"])
            for pod in self.pods()
            for key in ("initContainerStatuses", "containerStatuses")
            for each in pod["status"].get(key, ())
            if each["restartCount"]
        ]
        assert not restarted
        logs = self.logs()
        assert '"starting"' in logs
        assert not [found[0] for found in _REFUSAL.finditer(logs)]

    def _settled(self):
        return all(
            readiness.condition(pod, "Ready").get("status") == "True"
            and "deletionTimestamp" not in pod["metadata"]
            for pod in self.pods()
        )

    def _helm(self, *arguments):
        flags = [f"--kubeconfig={self.cluster.kubeconfig}", f"--namespace={NAMESPACE}"]
        done = helm(*arguments, *flags, "--timeout=180s", check=False)
        if done.returncode:
            listing = self.cluster.kubectl("get", "pods", f"--namespace={NAMESPACE}").stdout
            raise AssertionError(f"{done.stderr}\n{listing}\n{self.logs()[-5000:]}")
        return done.stdout + done.stderr


class InstalledLab(Lab):
    """The `lab` fixture over a release. Of the ways to break things, only the driver's faults work here."""

    def __init__(self, release):
        super().__init__(release.cluster)
        self.release = release
        self._shares = False

    def use_sharing_file(self, file):
        text = file.read_text() if isinstance(file, Path) else file
        self._shares = bool(text)
        self.release.upgrade(f"--set-json=sharing={json.dumps(text)}")
        readiness.wait_for_webhooks(self.cluster)

    def wait_replicated(self, *newcomers):
        """Those NATS pods are replaced if they do not join."""

        def replace():
            for each in newcomers:
                self.delete(each, force=True, wait=False)

        def is_whole():
            # A leader can count a server as current while that one is still catching up.
            for each in newcomers:
                self.api.get(
                    f"/api/v1/namespaces/{NAMESPACE}/pods/{each['metadata']['name']}:8222/proxy/healthz"
                )
            return self.bus.call(is_replicated)

        wait_replicated(is_whole, replace)

    def clean_up(self):
        if not self.release.installed:
            self._end_processes()
            self._delete_objects()
            self._restore_nodes()
            return
        super().clean_up()
        self.release.check_nothing_crashed_or_was_refused()
        if self._shares:
            self.use_sharing_file("")
