"""The `lab` fixture: one lab for the whole run, put back in order after every test.

`Pods` has what users can do. This adds what they cannot: reading the bus, and breaking things. A part is
named as in `aliquot lab restart`; `on` is a node's name or a replica's number, and defaults to all.
"""

import json
import os
import shutil
import signal
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from aliquot_lab import bring_up, nodes, readiness, tools
from aliquot_lab.chart import NAMESPACE
from aliquot_lab.cluster import Cluster
from aliquot_lab.driver import SimulatedNode
from aliquot_lab.home import Home
from aliquot_lab.nvidia.setups import SETUPS
from aliquot_lab.settings import Settings
from aliquot_lab.waiting import wait_for
from aliquot_model import names, subjects
from aliquot_model.inventory import Inventory
from aliquot_model.messages import Books, Tenants
from tests.support.lab_bus import LabBus
from tests.support.lab_pods import Pods, locate, pod_path

ROOT = Path(__file__).parents[2]
STATE_DIR = "/var/lib/aliquot"

_SYSTEM_NAMESPACES = (NAMESPACE, "kube-system")
_SERVICES = ("admission", "scheduler", "reporter", "enforcer", "mps")


class Lab(Pods):
    def __init__(self, cluster):
        super().__init__(cluster)
        self.bus = LabBus(cluster)
        self.jaeger = cluster.home.addresses().jaeger
        self.began = datetime.now(UTC)
        self._labels = {name: self.node(name)["metadata"]["labels"] for name in self.node_names}
        self._log_starts = {file: file.stat().st_size for file in cluster.home.logs.glob("*.log")}
        self._variables = {}  # by part's key
        self._refitted = set()
        self._set_up = set()
        self._disturbed = False

    def books(self, node):
        return self.bus.latest(subjects.books, node, Books)

    def inventory(self, node):
        return self.bus.latest(subjects.inventory, node, Inventory)

    def tenants(self, node):
        return self.bus.latest(subjects.tenants, node, Tenants).tenants

    def bus_events(self, kind=None, pod=None):
        """The Events that the stream has stored since the test began, oldest first."""
        return [
            event
            for event in self.bus.events(self.began)
            if kind in (None, event.data.kind) and (pod is None or event.subject == "/".join(locate(pod)))
        ]

    def metrics(self, name, on=None):
        """A service's Prometheus samples, each with `.name`, `.labels` and `.value`."""
        texts = [
            self.cluster.fetch(part, part.ready_url.replace("/readyz", "/metrics"))
            for part in self.cluster.select(name, on)
        ]
        return [
            s for text in texts for family in text_string_to_metric_families(text) for s in family.samples
        ]

    def log(self, name, on=None):
        """What the part has logged since the test began."""
        return self._read_new(map(self.cluster.log_file, self.cluster.select(name, on)))

    def _read_new(self, files):
        return "".join(file.read_bytes()[self._log_starts.get(file, 0) :].decode() for file in files)

    def pid(self, name, on=None):
        """On the host; None while the part is not running."""
        [part] = self.cluster.select(name, on)
        return self.cluster.pid(part)

    def kill(self, name, on=None, *, whole_pod=False):
        """SIGKILL. The part comes back by itself, as a container would; this does not wait for that."""
        self.cluster.signal(self._disturb(name, on, whole_pod), signal.SIGKILL)

    def stop(self, name, on=None, *, graceful=False, whole_pod=True):
        """It stays down until `start`. The scheduler's pod includes its kube-scheduler."""
        self.cluster.stop(reversed(self._disturb(name, on, whole_pod)), graceful=graceful)
        if name == "admission":
            self.cluster.route_services()

    def start(self, name, on=None, *, wait=True):
        """`start("scheduler", 2)` and `start("admission", 2)` add the second replica."""
        parts = self._disturb(name, on, whole_pod=True)
        for part in parts:
            self.cluster.start([part], self._variables.get(part.key, {}))
        if wait:
            self.cluster.wait_ready(parts)
        if name == "admission":
            self.cluster.route_services()
            if wait:
                readiness.wait_for_webhooks(self.cluster)

    def restart(self, name, on=None, *, graceful=False, wait=True, **variables):
        """The variables, such as ALIQUOT_PRIVILEGED="refuse", stay set until the test ends."""
        parts = self._disturb(name, on)
        self.cluster.stop(parts, graceful=graceful)
        for part in parts:
            if variables:
                self._variables.setdefault(part.key, {}).update(variables)
            self.cluster.start([part], self._variables.get(part.key, {}))
        if wait:
            self.cluster.wait_ready(parts)
            if name == "admission":
                readiness.wait_for_webhooks(self.cluster)

    def freeze(self, name, on=None, *, whole_pod=False):
        self.cluster.signal(self._disturb(name, on, whole_pod), signal.SIGSTOP)

    def thaw(self, name, on=None):
        self.cluster.signal(self._disturb(name, on, whole_pod=True), signal.SIGCONT)

    def cut(self, name, on=None, *, server="nats"):
        """Silently drops the packets between the part's pod and "nats" or "api"."""
        self.cluster.cut(self._disturb(name, on), server)

    def heal(self, name, on=None):
        self.cluster.heal(self._disturb(name, on))

    def wipe_nats(self):
        """Restarts NATS with an empty store."""
        self.stop("nats")
        [server] = self.cluster.select("nats")
        shutil.rmtree(Path(server.cwd, "data/jetstream"))
        self.start("nats")

    def reboot(self, node, hold=()):
        """The parts named in `hold`, such as "enforcer", stay down until `start`."""
        self._disturbed = True
        self.cluster.reboot(node, hold)

    def use_sharing_file(self, file):
        """NVIDIA's sharing file, as a Path or as text, until the test ends."""
        copy = self.cluster.home.state / "test-sharing.yaml"
        copy.write_bytes(file.read_bytes() if isinstance(file, Path) else file.encode())
        self.restart("admission", ALIQUOT_SHARING_FILE=str(copy))

    def cards(self, node):
        """The node's SimulatedNode: its `uuids`, the driver's own count, and the driver's faults."""
        return SimulatedNode(bring_up.driver_state(self.cluster.home, node))

    def set_cards(self, node, *cards):
        """Gives an empty node these CardSpecs until the test ends, and returns once it offers them."""
        self._refitted.add(node)
        self._fit(node, cards)
        self._wait_offered(node, cards)

    def set_up(self, node, setup):
        """Reboots an empty node with NVIDIA's software installed that way, until the test ends."""
        self._set_up.add(node)
        bring_up.set_up(self.cluster.home, node, setup)
        self.reboot(node)
        self.cluster.wait_ready(part for part in self.cluster.parts if part.machine == node)

    def on_node(self, node, *command, check=True):
        """Runs a command on the node, outside any container. It sees every card, and has gpu-probe."""
        done = subprocess.run(self._on_node(node, command), capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done

    def spawn_on_node(self, node, *command):
        """Like `on_node`, in the background. Killing the returned process kills the command."""
        return self.spawn(*self._on_node(node, ["setpriv", "--pdeathsig=KILL", *command]))

    def node_path(self, node, path=STATE_DIR):
        """Where the host finds a node's file under /var/lib or /var/log."""
        return nodes.host_path(self.cluster.home, node, path)

    def clean_up(self):
        """Mends every fault, deletes what the test made, and checks that nothing is held any more."""
        self._end_processes()
        for node in self.node_names:
            self.cards(node).clear_faults()
        if self._disturbed:
            self._mend_parts()
        self._delete_objects()
        self._restore_nodes()
        for node in self._set_up:
            self.set_up(node, SETUPS[self.cluster.settings.runtime])
        for node in self._refitted:
            self._fit(node, bring_up.cards_of(self.cluster.settings, node))
        self.check_books_read_zero()
        for node in self.node_names:
            self._wait_offered(node, bring_up.cards_of(self.cluster.settings, node))
        if self._disturbed:
            readiness.wait_for_aliquot(self.cluster)
        self.check_nothing_crashed()

    def check_nothing_crashed(self):
        """A service that crashes is started again, so nothing else would show it."""
        logs = self.cluster.home.logs
        lines = self._read_new(file for name in _SERVICES for file in logs.glob(f"{name}@*.log")).splitlines()
        crashes = [line for line in lines if "stopped by an error" in line or "never retrieved" in line]
        assert not crashes, "\n".join(crashes).replace("\\n", "\n")

    def check_books_read_zero(self):
        def empty():
            for node in self.node_names:
                books, cards = self.books(node), self.cards(node)
                assert not books.grants and not books.outsiders, books
                for card in map(cards.read, range(len(cards.uuids))):
                    assert not card.used_bytes and not card.exclusive, card
            return True

        wait_for(empty, "the books to read zero", timeout=60)

    def _disturb(self, name, on, whole_pod=False):
        self._disturbed = True
        return self.cluster.select(name, on, whole_pod=whole_pod)

    def _on_node(self, node, command):
        driver = bring_up.driver(self.cluster.home)
        variables = self.cards(node).environment(driver) | {"PATH": f"{driver.bin_dir}:{tools.search_path()}"}
        settings = [f"{name}={value}" for name, value in variables.items()]
        return self.cluster.home.node(node).entering(["env", *settings, *command])

    def _fit(self, node, cards):
        agents = [*self.cluster.select("reporter", node), *self.cluster.select("mps", node)]
        self.cluster.stop(agents)
        # The reporter would otherwise miss the cards that were taken out.
        for record in self.node_path(node, f"{STATE_DIR}/reporter").iterdir():
            record.unlink()
        bring_up.fit_cards(self.cluster.home, node, cards)
        self.cluster.start(agents)

    def _wait_offered(self, node, cards):
        def offered():
            inventory, status = self.inventory(node), self.node(node)["status"]
            usable = [card.memory_mib for card in inventory.cards if not card.problem]
            assert usable == [card.memory_mib - card.reserved_mib for card in cards], inventory
            assert status["allocatable"].get(names.CARDS_RESOURCE, "0") == str(len(cards)), status[
                "allocatable"
            ]
            assert not cards or status["allocatable"].get(names.SLOT_RESOURCE, "0") != "0"
            assert not cards or not self.books(node).problem
            return True

        wait_for(offered, f"{node} to offer its cards")
        if cards:
            self.wait_node(node)

    def _mend_parts(self):
        cluster = self.cluster
        for node in self.node_names:
            if not cluster.home.node(node).pid():
                cluster.boot(node)
        cluster.signal(cluster.parts, signal.SIGCONT)
        cluster.heal(part for part in cluster.parts if part.address)
        # Gracefully, so that a second scheduler gives up the Lease.
        cluster.stop(reversed([part for part in cluster.parts if part.standby]), graceful=True)
        cluster.stop(part for part in cluster.parts if part.key in self._variables)
        wanted = [part for part in cluster.parts if not part.standby]
        cluster.start(wanted)
        cluster.wait_ready(wanted)
        cluster.route_services()

    def _delete_objects(self):
        if self._applied:
            listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": self._applied})
            self.kubectl("delete", "--ignore-not-found", "--wait=false", "--filename=-", stdin=listed)

        def no_pods_are_left():
            pods = [pod for pod in self.api.items("/api/v1/pods") if locate(pod)[0] not in _SYSTEM_NAMESPACES]
            for pod in pods:
                if pod["metadata"].get("deletionGracePeriodSeconds", 2) > 1:
                    self.api.delete(pod_path(pod), grace_seconds=1)
            assert not pods, [locate(pod) for pod in pods]
            return True

        wait_for(no_pods_are_left, "the test's pods to go")
        # After a long run, deleting them all in one request outlasts the API server's patience.
        some_events = "/api/v1/namespaces/default/events?limit=1000"
        while "continue" in self.api.get(some_events)["metadata"]:
            self.api.delete(some_events)
        self.api.delete(some_events)

    def _restore_nodes(self):
        for name, labels in self._labels.items():
            node = self.node(name)
            added = [
                key for key in node["metadata"]["labels"] if key not in labels and "nvidia.com/" not in key
            ]
            cordoned = names.CORDON_ANNOTATION in node["metadata"].get("annotations", {})
            if added or cordoned or node["spec"].keys() & {"taints", "unschedulable"}:
                metadata = {"labels": dict.fromkeys(added), "annotations": {names.CORDON_ANNOTATION: None}}
                spec = {"taints": None, "unschedulable": None}
                self.api.patch(f"/api/v1/nodes/{name}", {"metadata": metadata, "spec": spec})


@pytest.fixture(scope="session")
def lab_cluster():
    """A lab of the tests' own, or the one that is running in ALIQUOT_LAB_DIR."""
    if os.environ.get("ALIQUOT_LAB_DIR") and Home.find().is_up():
        yield Cluster(Home.find())
        return
    home = Home(ROOT / ".lab" / "test")
    yield bring_up.up(home, Settings(), tied=True)
    bring_up.down(home)


@pytest.fixture
def lab(lab_cluster):
    lab = Lab(lab_cluster)
    yield lab
    lab.clean_up()
