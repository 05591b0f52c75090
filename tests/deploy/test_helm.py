"""The chart's life in a bare lab: install, the origin cases, upgrade, uninstall, and a trial on one node."""

import json
import re
import threading

import pytest
from prometheus_client.parser import text_string_to_metric_families

from aliquot_lab import bring_up, readiness
from aliquot_lab.api import ApiError
from aliquot_lab.home import Home
from aliquot_lab.settings import DEFAULT_NODES, NodeShape, Settings
from aliquot_lab.waiting import wait_for
from aliquot_model.names import LIMITED_CONDITION, MAINTENANCE_LABEL, NODE_CONDITION
from tests.e2e.test_origin import *  # noqa: F403 (the same cases, with this module's `lab`)
from tests.support.busy_tenant import check_undisturbed, run_busy_tenant
from tests.support.chart import CHART, MPS_SHARING, NAMESPACE, render
from tests.support.lab_pods import ALIQUOT, Pods
from tests.support.manifests import gpu, pod
from tests.support.podman import ROOT
from tests.support.release import COMPONENT, InstalledLab, Release, load_images

# An ordinary cluster has nodes without cards too, and they must not hold up `helm --wait`.
NODES = (*DEFAULT_NODES, NodeShape(0, 1, "none"))
NEXT_TAG = "next"


@pytest.fixture(scope="module")
def cluster(podman, image):
    home = Home(ROOT / ".lab" / "deploy")
    cluster = bring_up.up(home, Settings(nodes=NODES, bare=True), tied=True)
    # The next release, as far as a node can tell: another image with another limiter.
    successor = f"{image.rpartition(':')[0]}:{NEXT_TAG}"
    podman.derive(successor, image, "USER 0", "RUN echo >>/usr/local/lib/aliquot/libaliquot.so", "USER 65532")
    load_images(podman, cluster, [CHART], image, successor)
    yield cluster
    bring_up.down(home)


@pytest.fixture(scope="module")
def unmarked(cluster):
    return marks(cluster)


@pytest.fixture(scope="module")
def release(cluster, unmarked):
    return Release(cluster)


@pytest.fixture
def lab(release):
    if not release.installed:
        release.install()
        readiness.wait_for_aliquot(release.cluster)
    lab = InstalledLab(release)
    yield lab
    lab.clean_up()


def marks(cluster):
    """What each node carries that Aliquot might have put there."""
    return {
        node["metadata"]["name"]: {
            "labels": node["metadata"]["labels"],
            "annotations": node["metadata"]["annotations"],
            "conditions": sorted(each["type"] for each in node["status"]["conditions"]),
            # The kubelet goes on listing a departed plugin's resources, at zero.
            "allocatable": sorted(
                name for name, amount in node["status"]["allocatable"].items() if amount != "0"
            ),
        }
        for node in cluster.api.items("/api/v1/nodes")
    }


def start_own_nats(lab):
    """A server that is no part of the release, and the Secrets that its owner would make. Returns its URL."""
    namespace = lab.namespace()
    objects = render(namespace=namespace)
    theirs = [found for (_, name), found in objects.items() if name.startswith("aliquot-nats")]
    secrets = [
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name, "namespace": NAMESPACE},
            "data": found["data"],
        }
        for (kind, name), found in objects.items()
        if kind == "Secret" and name not in ("aliquot-nats-server", "aliquot-nats-peers")
    ]
    lab.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}, *theirs, *secrets)
    return f"tls://aliquot-nats.{namespace}.svc:4222"


def test_with_no_values_the_services_run_as_pods_and_doctor_proves_a_cap(lab):
    running = [
        (each["metadata"]["labels"][COMPONENT], each["spec"]["serviceAccountName"])
        for each in lab.release.pods()
    ]
    counts = {"admission": 2, "enforcer": 3, "nats": 3, "reporter": 3, "scheduler": 2}
    assert sorted(running) == [(name, f"aliquot-{name}") for name in counts for _ in range(counts[name])]
    lab.wait_node("node-3", ready=False)
    report = lab.aliquot("doctor", "--prove").stdout
    assert "node-1" in report and "node-2" in report


def test_a_tenant_is_watched_and_shown_in_top_events_and_metrics(lab):
    lab.run(pod("watched", gpu(3000), node="node-2"))
    lab.hold("watched", 1000)
    wait_for(
        lambda: readiness.condition(lab.pod("watched"), LIMITED_CONDITION).get("status") == "True",
        "the limit to be seen active",
    )
    assert "watched" in lab.aliquot("top").stdout
    wait_for(lambda: "applied" in lab.aliquot("events", "--no-follow", "--pod=watched").stdout, "its events")

    def used():
        samples = []
        for each in lab.release.pods():
            if port := each["metadata"]["annotations"].get("prometheus.io/port"):
                path = f"/api/v1/namespaces/{NAMESPACE}/pods/{each['metadata']['name']}:{port}/proxy/metrics"
                families = text_string_to_metric_families(lab.api.request("GET", path).data.decode())
                samples += [sample for family in families for sample in family.samples]
        values = {(each.name, each.labels.get("pod")): each.value for each in samples}
        assert values.get(("aliquot_container_used_bytes", "watched")) == 1300 << 20
        return samples

    assert (
        sum(each.value for each in wait_for(used, "its use") if each.name == "aliquot_scheduler_leader") == 1
    )


def test_nothing_is_lost_while_each_nats_server_is_replaced_and_the_page_follows(lab, browser):
    """The command, the follower and the page all come through a port-forward to a server that goes."""
    lab.wait_replicated(*lab.release.pods("nats"))
    ui = lab.spawn(ALIQUOT, "ui", "--port=0")
    follower = lab.spawn(ALIQUOT, "events", "--kind=applied", "--since=1s", "--output=json")
    browser.open(ui.stdout.readline().split()[1])
    names = []
    for server in lab.release.pods("nats"):
        lab.delete(server, force=True, wait=False)
        names.append(f"after-{server['metadata']['name']}")
        lab.run(pod(names[-1], gpu(1000), node="node-2"))
        told = (json.loads(line)["data"]["pod"]["name"] for line in follower.stdout)
        assert next(name for name in told if name.startswith("after-")) == names[-1]
        browser.wait_texts(".slice .name", names)
        lab.wait_replicated(server)
    history = lab.aliquot("events", "--kind=applied", "--no-follow", "--output=json").stdout
    stored = [json.loads(line)["data"]["pod"]["name"] for line in history.splitlines()]
    assert [name for name in stored if name in names] == names
    rows = json.loads(lab.aliquot("usage", "--by=pod", "--output=json").stdout)
    assert {f"default/{name}" for name in names} <= {row["pod"] for row in rows}


def test_a_pod_can_reach_neither_the_extender_nor_the_bus(lab):
    lab.run(pod("neighbour"))

    def says(address, port, text):
        script = f"(printf '{text}'; sleep 1) | nc -w 5 {address} {port} 2>&1"
        return lab.exec("neighbour", "sh", "-c", script, check=False).stdout

    for scheduler in lab.release.pods("scheduler"):
        address, request = scheduler["status"]["podIP"], r"GET /healthz HTTP/1.0\r\n\r\n"
        assert "200 OK" in says(address, 9441, request)
        assert "Connection refused" in says(address, 9451, request)
    greeting = says(f"aliquot-nats.{NAMESPACE}.svc.cluster.local", 4222, r"CONNECT {}\r\nPING\r\n")
    assert '"auth_required":true' in greeting and '"tls_required":true' in greeting and "PONG" not in greeting


def test_a_reporter_that_starts_before_the_driver_says_so_and_recovers(lab):
    def reporters():
        return [each for each in lab.release.pods("reporter") if each["spec"].get("nodeName") == "node-2"]

    lab.kubectl("label", "node", "node-2", f"{MAINTENANCE_LABEL}=true")
    wait_for(lambda: not reporters(), "the reporter to let go of the driver")
    lab.cards("node-2").set_driver_loaded(False)
    lab.kubectl("label", "node", "node-2", f"{MAINTENANCE_LABEL}-")

    assert "nvidia-smi" in lab.wait_node("node-2", ready=False, reason="DriverNotLoaded")["message"]
    assert '"DriverNotLoaded"' in lab.aliquot("doctor", "--node=node-2", "-o", "json", check=False).stdout
    lab.cards("node-2").set_driver_loaded(True)
    lab.wait_node("node-2")
    assert list(lab.seen(lab.run(pod("after", gpu(1000), node="node-2"))).values()) == [1000]


def test_busy_tenants_and_new_pods_notice_nothing_of_an_upgrade(lab):
    lab.use_sharing_file(MPS_SHARING)
    busy = run_busy_tenant(lab)
    lab.run(pod("shared", gpu(), node="node-2"))
    client = lab.hold("shared", 1000)
    assert lab.probe("shared", "info")["cuda"][0]["mps"]
    old = {each["metadata"]["uid"] for each in lab.release.pods()}
    answers, upgraded = [], threading.Event()

    def keep_submitting():
        while not upgraded.wait(0.05):
            try:
                answers.append(
                    bool(lab.api.create("/api/v1/namespaces/default/pods?dryRun=All", pod("a", gpu(1000))))
                )
            except ApiError as error:
                answers.append(str(error))

    submitter = threading.Thread(target=keep_submitting)
    submitter.start()
    try:
        lab.release.upgrade(f"--set=image.tag={NEXT_TAG}")
    finally:
        upgraded.set()
        submitter.join()

    kept = {
        each["metadata"]["labels"][COMPONENT] for each in lab.release.pods() if each["metadata"]["uid"] in old
    }
    assert kept == {"nats", "mps"}
    assert set(answers) == {True}
    check_undisturbed(lab, busy)
    lab.exec("shared", "kill", "-0", client["pid"])
    assert lab.probe("shared", "burn", 0.1)["ok"]
    assert [grant.pod.name for grant in lab.books("node-1").grants] == ["busy"]
    assert not lab.bus_events("released") and lab.bus_events("bound", "busy")

    lab.run(pod("newcomer", gpu(2000), node="node-1"))
    assert list(lab.seen("newcomer").values()) == [2000]
    sizes = [
        int(lab.exec(name, "stat", "-c%s", "/usr/local/lib/aliquot/libaliquot.so").stdout)
        for name in ("busy", "newcomer")
    ]
    assert sizes[1] == sizes[0] + 1


def test_uninstalling_leaves_no_object_and_no_mark_and_names_the_tenant_that_runs_on(lab, unmarked):
    busy = run_busy_tenant(lab)
    lab.aliquot("cordon", "node-2", 0)
    assert all(NODE_CONDITION in node["conditions"] for node in marks(lab.cluster).values())

    told = lab.release.uninstall()

    assert re.search(r"cannot start again.*  default/busy\b", told, re.DOTALL), told

    def nothing_is_left():
        kinds = lab.kubectl("api-resources", "--verbs=list", "--output=name").stdout.split()
        kinds = ",".join(kind for kind in kinds if not re.match("events|componentstatuses", kind))
        names = lab.kubectl("get", kinds, "--all-namespaces", "--output=name").stdout.split()
        # The definition stays for the sake of the user's Queues.
        ours = [
            name
            for name in names
            if "aliquot" in name and not name.endswith(("/queues.aliquot.io", "/v1alpha1.aliquot.io"))
        ]
        assert ours == [f"namespace/{NAMESPACE}"]
        assert "customresourcedefinition.apiextensions.k8s.io/queues.aliquot.io" in names
        assert marks(lab.cluster) == unmarked
        return True

    wait_for(nothing_is_left, "every trace of Aliquot to go", timeout=60)
    check_undisturbed(lab, busy)
    untouched = lab.create(pod("theirs", gpu()))
    assert untouched["spec"]["schedulerName"] == "default-scheduler"

    lab.end_container("busy")
    wait_for(lambda: "CreateContainerConfigError" in json.dumps(lab.pod("busy")), "what the hook foretold")
    lab.release.install()
    wait_for(lambda: lab.pod("busy")["status"]["containerStatuses"][0]["ready"], "it to start again")
    assert list(lab.seen("busy").values()) == [3000]


def test_a_trial_on_an_external_nats_keeps_to_its_node_and_its_namespace(release, unmarked):
    if release.installed:
        release.uninstall()
    lab = Pods(release.cluster)
    lab.kubectl("label", "node", "node-2", "aliquot-trial=true")
    lab.kubectl("taint", "node", "node-2", "aliquot-trial=true:NoSchedule")
    trial = lab.namespace()
    release.install(
        f"--set=nats.externalUrl={start_own_nats(lab)}",
        "--set=runtimeClass=nvidia",
        "--set-string=nodes.selector.aliquot-trial=true",
        f"--set=admission.namespaces={{{trial}}}",
    )
    lab.wait_node("node-2")

    tolerations = [{"key": "aliquot-trial", "operator": "Exists"}]
    inside = lab.run(pod("inside", gpu(3000), namespace=trial, tolerations=tolerations))
    assert (inside["spec"]["nodeName"], inside["spec"]["runtimeClassName"]) == ("node-2", "nvidia")
    assert list(lab.seen(inside).values()) == [3000]
    outside = lab.create(pod("outside", gpu()))
    assert outside["spec"]["schedulerName"] == "default-scheduler"
    assert not outside["metadata"].get("annotations")
    assert not release.pods("nats")
    assert "inside" in lab.aliquot("top", "--all-namespaces").stdout
    assert marks(lab.cluster)["node-1"] == unmarked["node-1"]
    release.check_nothing_crashed_or_was_refused()
