"""One device plugin: a socket that offers one resource's devices to the kubelet."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from grpclib.const import Cardinality, Handler, Status
from grpclib.exceptions import GRPCError
from grpclib.server import Server, Stream

from aliquot_enforcer.plugin import wire_pb2 as wire
from aliquot_enforcer.plugin.calls import calling
from aliquot_enforcer.prepare.delivery import Delivery
from aliquot_telemetry import get_logger

ID_PREFIX = "aliquot-"

log = get_logger(__name__)


class CannotServeError(Exception):
    """The kubelet shows this text on the pod."""


class Plugin:
    def __init__(
        self,
        directory: Path,
        resource: str,
        stirred: asyncio.Event,
        allocate: Callable[[Sequence[str]], Awaitable[Delivery]],
        *,
        before_start: Callable[[Sequence[str]], Awaitable[None]] | None = None,
        prefer: Callable[[Sequence[str]], Awaitable[Sequence[str]]] | None = None,
    ) -> None:
        """`stirred` is set when a kubelet takes the device list or lets go of it.

        `prefer` puts the free devices in order, best first.
        """
        self.resource = resource
        self._stirred = stirred
        self.devices: dict[str, bool] = {}  # whether each is healthy
        self._ever_offered: set[str] = set()
        self._directory = directory
        # The kubelet confuses a new connection with a closing one if they share a socket's name.
        self._stem = ID_PREFIX + resource.replace("/", "-")
        self._socket: Path | None = None
        self._allocate = allocate
        self._before_start = before_start
        self._prefer = prefer
        self._options = wire.Options(pre_start_required=bool(before_start), states_preferences=bool(prefer))
        self._server: Server | None = None
        self._watchers: set[asyncio.Event] = set()

    @property
    def listening(self) -> bool:
        return self._socket is not None and self._socket.exists()

    @property
    def watched(self) -> bool:
        """Whether a kubelet is following the device list."""
        return bool(self._watchers) and self.listening

    def has_offered(self, device: str) -> bool:
        return self._socket is not None and device in self._ever_offered

    def grow(self, count: int) -> None:
        """For interchangeable devices. None ever goes, because the kubelet would fail the pod that has it."""
        if count > len(self.devices):
            self.offer({f"{ID_PREFIX}{number}": True for number in range(count)})

    def offer(self, devices: dict[str, bool]) -> None:
        if devices != self.devices:
            self.devices = devices
            self._ever_offered.update(devices)
            for watcher in self._watchers:
                watcher.set()

    async def register(self) -> None:
        """Raises KubeletError."""
        kubelet, method = self._directory / "kubelet.sock", "/v1beta1.Registration/Register"
        async with calling(kubelet, method, wire.Registration, wire.Nothing) as stream:
            # A starting kubelet removes every socket and then listens, so only now is ours sure to stay.
            socket = await self._listen()
            request = wire.Registration(
                version="v1beta1", endpoint=socket.name, resource=self.resource, options=self._options
            )
            await stream.send_message(request, end=True)
            await stream.recv_message()

    async def _listen(self) -> Path:
        if self._socket and self.listening:
            return self._socket
        self.close()
        for stale in self._directory.glob(f"{self._stem}.*.sock"):
            stale.unlink(missing_ok=True)
        socket = self._directory / f"{self._stem}.{os.urandom(3).hex()}.sock"
        server = Server([self])
        await server.start(path=str(socket))
        self._server, self._socket = server, socket
        return socket

    def close(self) -> None:
        if self._server and self._socket:
            self._server.close()
            self._socket.unlink(missing_ok=True)
        self._server = self._socket = None

    def __mapping__(self) -> dict[str, Handler]:
        once, streamed = Cardinality.UNARY_UNARY, Cardinality.UNARY_STREAM
        handlers = {
            "GetDevicePluginOptions": Handler(self._tell_options, once, wire.Nothing, wire.Options),
            "ListAndWatch": Handler(self._list_and_watch, streamed, wire.Nothing, wire.Devices),
            "GetPreferredAllocation": Handler(self._answer_preference, once, wire.Choices, wire.Preferences),
            "Allocate": Handler(self._answer_allocate, once, wire.Questions, wire.Answers),
            "PreStartContainer": Handler(self._answer_pre_start, once, wire.DeviceIds, wire.Nothing),
        }
        return {f"/v1beta1.DevicePlugin/{name}": handler for name, handler in handlers.items()}

    async def _tell_options(self, stream: Stream[wire.Nothing, wire.Options]) -> None:
        await stream.recv_message()
        await stream.send_message(self._options)

    async def _list_and_watch(self, stream: Stream[wire.Nothing, wire.Devices]) -> None:
        await stream.recv_message()
        changed = asyncio.Event()
        self._watchers.add(changed)
        try:
            while True:
                changed.clear()
                devices = (
                    wire.Device(id=name, health="Healthy" if healthy else "Unhealthy")
                    for name, healthy in self.devices.items()
                )
                await stream.send_message(wire.Devices(devices=devices))
                self._stirred.set()
                await changed.wait()
        finally:
            self._watchers.discard(changed)
            self._stirred.set()

    async def _answer_preference(self, stream: Stream[wire.Choices, wire.Preferences]) -> None:
        choices = await stream.recv_message() or wire.Choices()
        preferences = wire.Preferences()
        for choice in choices.containers:
            free = [device for device in choice.available if device not in choice.required]
            try:
                best = await self._prefer(free) if self._prefer else free
            except CannotServeError as error:
                raise _refusal(error) from error
            preferences.containers.add(ids=[*choice.required, *best][: choice.size])
        await stream.send_message(preferences)

    async def _answer_allocate(self, stream: Stream[wire.Questions, wire.Answers]) -> None:
        questions = await stream.recv_message() or wire.Questions()
        answers = wire.Answers()
        for question in questions.containers:
            try:
                delivery = await self._allocate(question.ids)
            except CannotServeError as error:
                raise _refusal(error) from error
            mounts = [
                wire.Mount(container_path=inside, host_path=str(source), read_only=read_only)
                for source, inside, read_only in delivery.mounts
            ]
            devices = [wire.CdiDevice(name=name) for name in delivery.cdi_devices]
            answers.containers.add(environment=delivery.environment, mounts=mounts, cdi_devices=devices)
        await stream.send_message(answers)

    async def _answer_pre_start(self, stream: Stream[wire.DeviceIds, wire.Nothing]) -> None:
        question = await stream.recv_message()
        if question and self._before_start:
            try:
                await self._before_start(question.ids)
            except CannotServeError as error:
                raise _refusal(error) from error
        await stream.send_message(wire.Nothing())


def _refusal(error: CannotServeError) -> GRPCError:
    log.warning("refused the kubelet", reason=str(error))
    return GRPCError(Status.FAILED_PRECONDITION, str(error))
