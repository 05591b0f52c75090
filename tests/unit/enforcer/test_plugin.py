"""The device plugins on real sockets, before a stand-in for the kubelet's two interfaces."""

import asyncio
import os
import socket
from contextlib import ExitStack

import pytest
from grpclib.const import Cardinality, Handler
from grpclib.server import Server

from aliquot_enforcer.plugin import wire_pb2 as wire
from aliquot_enforcer.plugin.allocation import Allocator
from aliquot_enforcer.plugin.calls import call
from aliquot_enforcer.plugin.devices import CardDevices
from aliquot_enforcer.plugin.pod_resources import PodResources
from aliquot_enforcer.plugin.registrar import Registrar
from aliquot_enforcer.plugin.server import Plugin
from aliquot_enforcer.prepare.delivery import deliver
from aliquot_enforcer.prepare.layout import Layout
from aliquot_model.names import SLOT_RESOURCE
from tests.support.enforcer import Enforcer
from tests.support.grants import part

GPU = "nvidia.com/gpu"


class Kubelet:
    def __init__(self, directory, sockets):
        self.directory, self._sockets = directory, sockets
        self.offered = {}  # resource -> a device's ID
        self.registered = {}  # resource -> socket

    def peer(self, name, *, new=False):
        self._sockets.enter_context(socket.create_server(str(self.directory / name), family=socket.AF_UNIX))
        if not new:
            os.utime(self.directory / name, (0, 0))

    def remove_plugins_sockets(self):
        """As a kubelet does when it starts, just before it listens."""
        for path in self.directory.glob("aliquot-*.sock"):
            path.unlink()

    def __mapping__(self):
        once = Cardinality.UNARY_UNARY
        return {
            "/v1beta1.Registration/Register": Handler(self._register, once, wire.Registration, wire.Nothing),
            "/v1.PodResourcesLister/GetAllocatableResources": Handler(
                self._list, once, wire.Nothing, wire.Holdings
            ),
        }

    async def _register(self, stream):
        asked = await stream.recv_message()
        self.registered[asked.resource] = self.directory / asked.endpoint
        await stream.send_message(wire.Nothing())

    async def _list(self, stream):
        holdings = [wire.Holding(resource=name, ids=[device]) for name, device in self.offered.items()]
        await stream.send_message(wire.Holdings(holdings=holdings))


@pytest.fixture
async def kubelet(tmp_path_factory):
    with ExitStack() as sockets:
        kubelet = Kubelet(tmp_path_factory.mktemp("k"), sockets)
        server = Server([kubelet])
        await server.start(path=str(kubelet.directory / "kubelet.sock"))
        yield kubelet
        server.close()


@pytest.fixture
async def registrar(kubelet):
    node = Enforcer(kubelet.directory / "state").node
    listing = PodResources(kubelet.directory / "kubelet.sock")
    devices = CardDevices(kubelet.directory, node, lambda _: True)
    allocator = Allocator(node, None, listing, devices, {})
    registrar = Registrar(kubelet.directory, listing, node, allocator, devices)
    tasks = []

    async def run_until(reached):
        tasks[:] = tasks or [asyncio.create_task(registrar.run())]
        async with asyncio.timeout(20):
            while not reached(node.problem):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        return node.problem

    yield run_until
    tasks[0].cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def is_clash(problem):
    return problem.reason == "PluginClash"


@pytest.mark.parametrize(
    ("name", "offered", "named"),
    [
        ("nvidiaGPU-1767000000.sock", {}, "nvidiaGPU-1767000000.sock"),
        ("unheard-of.sock", {GPU: "nvidia0"}, GPU),
        ("unheard-of.sock", {GPU: "GPU-0"}, GPU),
        ("unheard-of.sock", {"example.com/gpu": "GPU-0"}, "example.com/gpu"),
    ],
)
async def test_a_peer_is_named_before_its_resource_is_taken(kubelet, registrar, name, offered, named):
    kubelet.peer(name)
    kubelet.offered = offered
    assert named in (await registrar(is_clash)).cause
    assert list(kubelet.registered) == [SLOT_RESOURCE]


async def test_a_peer_that_starts_at_the_same_moment_is_waited_for(kubelet, registrar):
    kubelet.peer("unheard-of.sock", new=True)
    await registrar(lambda problem: "unheard-of.sock" in problem.cause)
    kubelet.offered = {GPU: "nvidia0"}
    await registrar(is_clash)
    assert list(kubelet.registered) == [SLOT_RESOURCE]


async def test_plugins_for_mig_and_other_devices_may_stay(kubelet, registrar):
    kubelet.peer("nvidia-mig-1g.5gb.sock")
    kubelet.peer("rdma.sock")
    kubelet.offered = {"nvidia.com/mig-1g.5gb": "MIG-0b6f", "rdma/hca": "0"}
    assert not is_clash(await registrar(lambda _: GPU in kubelet.registered))


async def test_a_kubelet_that_starts_during_a_registration_is_given_a_live_socket(kubelet, monkeypatch):
    plugin = Plugin(kubelet.directory, SLOT_RESOURCE, asyncio.Event(), None)
    await plugin.register()
    loop = asyncio.get_running_loop()
    connect = loop.create_unix_connection

    def start_then_connect(*arguments, **options):
        kubelet.remove_plugins_sockets()
        return connect(*arguments, **options)

    monkeypatch.setattr(loop, "create_unix_connection", start_then_connect)
    await plugin.register()
    assert kubelet.registered[SLOT_RESOURCE].is_socket()
    plugin.close()


async def test_a_kubelet_that_restarts_just_after_a_registration_gets_another(
    kubelet, registrar, monkeypatch
):
    monkeypatch.setattr("aliquot_enforcer.plugin.registrar._CHECK_SECONDS", 3600)
    await registrar(lambda problem: "has not taken the device list" in problem.cause)
    kubelet.remove_plugins_sockets()
    await registrar(lambda _: kubelet.registered[SLOT_RESOURCE].is_socket())


@pytest.mark.parametrize(
    ("kind", "names"), [("", []), ("aliquot.io/gpu", ["aliquot.io/gpu=GPU-2", "aliquot.io/gpu=GPU-0"])]
)
async def test_allocate_names_the_cards_as_cdi_devices_where_the_node_has_a_kind(kubelet, kind, names):
    async def allocate(slot):
        return deliver(Layout(kubelet.directory), "uid", part(1000, cards=(2, 0)), kind)

    plugin = Plugin(kubelet.directory, SLOT_RESOURCE, asyncio.Event(), allocate)
    await plugin.register()
    asked = wire.Questions(containers=[wire.DeviceIds(ids=["aliquot-0"])])
    answers = await call(
        kubelet.registered[SLOT_RESOURCE], "/v1beta1.DevicePlugin/Allocate", asked, wire.Answers
    )
    plugin.close()
    [answer] = answers.containers
    assert [device.name for device in answer.cdi_devices] == names
    assert answer.environment["NVIDIA_VISIBLE_DEVICES"] == "GPU-2,GPU-0"
    assert len(answer.mounts) == 4
