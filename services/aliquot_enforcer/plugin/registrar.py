"""Keeps the plugins registered, and says why when they are not."""

import asyncio
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from aliquot_dialects import RESOURCE_NAMES
from aliquot_dialects.names import NVIDIA_GPU, VOLCANO
from aliquot_enforcer.node import LocalNode
from aliquot_enforcer.plugin.allocation import Allocator
from aliquot_enforcer.plugin.calls import KubeletError
from aliquot_enforcer.plugin.devices import CardDevices
from aliquot_enforcer.plugin.pod_resources import PodResources
from aliquot_enforcer.plugin.server import ID_PREFIX, Plugin
from aliquot_enforcer.prepare.delivery import NO_GPU, Delivery
from aliquot_model.inventory import Problem
from aliquot_model.names import COUNT_RESOURCES, SLOT_RESOURCE

_SLOTS = 1024
_CHECK_SECONDS = 3.0
# A restarted kubelet admits its pods again within moments, and fails some if no plugin is there by then.
_EAGER_RETRY_SECONDS = 0.01
_EAGER_SECONDS = 60
_CONFIRM_SECONDS = 0.05
# A plugin registers, and lists its devices, this soon after its socket or the kubelet's appears.
_SETTLE_SECONDS = 2.0
# These plugins count even while the kubelet lists nothing of theirs, as when their name was taken from them:
# NVIDIA's, GKE's, HAMi's and Volcano's. NVIDIA's MIG sockets are named otherwise, and may stay.
_PEER_SOCKETS = ("nvidia-gpu*.sock", "nvidiaGPU*.sock", "nvidia-vgpu*.sock", "vgpu*.sock", "volcano*.sock")


class Registrar:
    def __init__(
        self,
        directory: Path,
        kubelet: PodResources,
        node: LocalNode,
        allocator: Allocator,
        devices: CardDevices,
    ) -> None:
        self._directory = directory
        self._kubelet = kubelet
        self._node = node
        self._allocator = allocator
        self._devices = devices
        self._stirred = stirred = asyncio.Event()
        slots = Plugin(
            directory,
            SLOT_RESOURCE,
            stirred,
            allocator.allocate_slot,
            before_start=allocator.before_slot_starts,
        )
        slots.grow(_SLOTS)
        self._cards = Plugin(
            directory,
            NVIDIA_GPU,
            stirred,
            self._allocate_cards,
            before_start=allocator.before_cards_start,
            prefer=allocator.prefer_cards,
        )
        self._tenants = Plugin(directory, VOLCANO.cards, stirred, _count_only)
        self._plugins = [slots, self._cards, self._tenants]
        self._clash: str | None = None
        self._has_shared_names = self._has_inherited = False
        self._registered_at: dict[str, float] = {}
        node.report("plugin", _unregistered("it has only just started"))
        self.offer_counts()

    def offer_counts(self) -> None:
        self._cards.offer(self._devices.listed())
        self._tenants.grow(len(self._node.books.cards) * self._node.books.tenants_per_card)

    async def _allocate_cards(self, devices: Sequence[str]) -> Delivery:
        delivery = await self._allocator.allocate_cards(devices)
        if delivery is NO_GPU:
            # The kubelet's next pod may need the spare, so it has to be listed there first.
            self.offer_counts()
            with suppress(KubeletError, TimeoutError):
                async with asyncio.timeout(_SETTLE_SECONDS):
                    healthy = {name for name, well in self._cards.devices.items() if well}
                    while not healthy.issubset(await self._kubelet.allocatable(NVIDIA_GPU)):  # noqa: ASYNC110
                        await asyncio.sleep(_CONFIRM_SECONDS)
        return delivery

    async def run(self) -> None:
        well_at = time.monotonic()
        try:
            while True:
                self._stirred.clear()
                pause = _CHECK_SECONDS
                try:
                    problem = await self._check()
                    if problem and not self._clash:
                        pause = _CONFIRM_SECONDS
                except (KubeletError, OSError) as error:
                    problem, pause = _unregistered(str(error)), _EAGER_RETRY_SECONDS
                if problem is None or self._clash:
                    well_at = time.monotonic()
                elif time.monotonic() - well_at > _EAGER_SECONDS:
                    pause = 0.25
                self._node.report("plugin", problem)
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._stirred.wait()
        finally:
            for plugin in self._plugins:
                plugin.close()

    async def _check(self) -> Problem | None:
        self._devices.take_back()
        self.offer_counts()
        peer, earlier = self._live_peer_socket(), self._node.problems["plugin"]
        # Registering a name takes it from whoever has it, so a shared one waits for the kubelet's word that
        # nobody does. One that was ours until the kubelet restarted cannot wait: pods are being readmitted.
        ours = self._has_shared_names and not peer
        lost = [p for p in self._plugins if not p.watched and (ours or p.resource not in COUNT_RESOURCES)]
        if lost and earlier is None:
            self._node.report("plugin", _unregistered("the kubelet has closed its connection"))
        await self._register(lost)

        samples = await self._kubelet.samples()
        clash = peer or self._foreign_resource(samples)
        if not clash and not self._has_shared_names and (newcomer := self._newcomer()):
            return earlier if self._clash else _unregistered(f"it waits to see what {newcomer} offers")
        self._clash, self._has_shared_names = clash, not clash
        if self._clash:
            return Problem(
                "PluginClash",
                f"Another device plugin also offers this node's GPUs ({self._clash}).",
                "Remove that plugin (NVIDIA's, GKE's, HAMi's or Volcano's) from this node.",
            )
        missing = [
            plugin
            for plugin in self._plugins
            if any(plugin.devices.values()) and plugin.resource not in samples
        ]
        # A plugin that took a name over and then left takes our devices with it.
        await self._register(missing)
        if missing or not all(plugin.watched for plugin in self._plugins):
            return _unregistered("the kubelet has not taken the device list yet")
        # Another plugin can have served pods only while this one was not at work.
        if self._node.problems["plugin"] or self._has_inherited:
            holders = self._inherited(await self._kubelet.card_holders())
            self._has_inherited = bool(holders)
            self._node.set_inherited(holders)
        return None

    def _inherited(self, holders: dict[str, str]) -> dict[str, str]:
        """By card, a pod that another plugin gave it to."""
        ours, lent = {str(each.grant.pod) for each in self._node.books.records.values()}, self._devices.lent
        return {
            device.partition("::")[0]: pod
            for device, pod in holders.items()
            if pod not in ours and device not in lent
        }

    def _foreign_resource(self, samples: dict[str, str]) -> str | None:
        for resource, device in sorted(samples.items()):
            if resource == NVIDIA_GPU and self._cards.has_offered(device):
                continue
            if device.startswith("GPU-") or (resource in RESOURCE_NAMES and not device.startswith(ID_PREFIX)):
                return f"as {resource}"
        return None

    def _newcomer(self) -> str | None:
        """A socket so new that the kubelet may not list its devices yet."""
        for path in self._directory.iterdir():
            # A peer that was there before the kubelet restarted is about to come back.
            foreign = not path.name.startswith(ID_PREFIX) and (self._clash or path.name != "kubelet.sock")
            if foreign and path.is_socket() and 0 <= time.time() - path.stat().st_mtime < _SETTLE_SECONDS:
                return path.name
        return None

    async def _register(self, plugins: list[Plugin]) -> None:
        async def register(plugin: Plugin) -> None:
            # The kubelet needs a moment to call back, unless it has restarted and removed the socket.
            waited = time.monotonic() - self._registered_at.get(plugin.resource, -_CHECK_SECONDS)
            if waited >= _CHECK_SECONDS or not plugin.listening:
                await plugin.register()
                self._registered_at[plugin.resource] = time.monotonic()

        for outcome in await asyncio.gather(*map(register, plugins), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    def _live_peer_socket(self) -> str | None:
        for path in (path for pattern in _PEER_SOCKETS for path in self._directory.glob(pattern)):
            with socket.socket(socket.AF_UNIX) as probe:
                probe.setblocking(False)
                if probe.connect_ex(str(path)) == 0:
                    return f"it listens on {path.name}"
        return None


async def _count_only(_: Sequence[str]) -> Delivery:
    """A count alone gives no card. A granted container has its cards in its spec, which outranks this."""
    return NO_GPU


def _unregistered(detail: str) -> Problem:
    return Problem(
        "PluginNotRegistered",
        f"The enforcer is not registered with the kubelet: {detail}.",
        "Check that the kubelet runs, and that the chart's kubelet paths are this node's.",
    )
