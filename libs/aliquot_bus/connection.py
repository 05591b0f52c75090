"""A NATS connection that carries structs and never gives up.

Register subscriptions, then run `Bus.run` as a task. Each attempt uses a new client: nats-py closes one for
good after some errors, and would replay stale messages from its buffer after others.
"""

import asyncio
import ssl
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec
import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from aliquot_model.bounds import MAX_MESSAGE_BYTES
from aliquot_model.codec import MalformedError, decode, encode
from aliquot_telemetry import current_traceparent, get_logger, span

T = TypeVar("T")

_RETRY_SECONDS = 0.5
_PING_SECONDS = 2
_PENDING_BYTES = 64 << 20
_FAILURES = (nats.errors.Error, OSError, TimeoutError)

log = get_logger(__name__)


class BusError(Exception):
    """A message was not sent, or not answered."""


@contextmanager
def cancellable() -> Iterator[None]:
    """For calls of nats-py, which can turn a cancellation into an answer or an error. A loop would go on."""
    task = asyncio.current_task()
    before = task.cancelling() if task else 0
    try:
        yield
    finally:
        if task and task.cancelling() > before:
            raise asyncio.CancelledError


@dataclass(frozen=True, kw_only=True)
class BusAddress:
    url: str
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: str | None = None
    tls_hostname: str | None = None  # the name to verify, when the URL is a tunnel's

    @property
    def inbox_prefix(self) -> str:
        return f"_INBOX_{self.user}" if self.user else "_INBOX"


class _Client(Client):
    async def _close(self, status: int, do_cbs: bool = True) -> None:
        """nats-py waits for what is unsent. On a dead socket that fails, and its tasks are never ended."""
        if self._transport and self._pending:
            with suppress(OSError, RuntimeError):
                self._transport.writelines(self._pending)
        self._pending, self._pending_data_size = [], 0
        await super()._close(status, do_cbs)


class Bus:
    def __init__(self, address: BusAddress, *, name: str) -> None:
        self.address = address
        self._name = name
        self._client: Client | None = None
        self._subscriptions: list[tuple[str, Callable[[Msg], Awaitable[None]]]] = []
        self._on_connect: list[Callable[[], object]] = []
        self._up = asyncio.Event()
        self.last_error = "not connected yet"

    @property
    def connected(self) -> bool:
        return self._client is not None and self._client.is_connected

    @property
    def client(self) -> Client:
        """The live client, for the rest of this package."""
        if self._client is None or not self._client.is_connected:
            raise BusError(f"NATS is unreachable ({self.last_error})")
        return self._client

    async def wait_connected(self) -> None:
        await self._up.wait()

    def on_connect(self, callback: Callable[[], object]) -> None:
        """Calls back after every connection, once the subscriptions are in place."""
        self._on_connect.append(callback)

    def subscribe(self, subject: str, kind: type[T], handler: Callable[[T], object]) -> None:
        """Calls `handler` with each message, in order. A malformed one is logged and dropped."""

        async def deliver(message: Msg) -> None:
            if (value := _parse(message, kind)) is not None:
                handler(value)

        self._subscriptions.append((subject, deliver))

    def serve(
        self, subject: str, kind: type[T], handler: Callable[[T], Awaitable[msgspec.Struct | None]]
    ) -> None:
        """Answers requests one at a time, in a span under the sender's. None leaves one unanswered."""

        async def answer(message: Msg) -> None:
            if (value := _parse(message, kind)) is None:
                return
            with span(f"answer {kind.__name__}", parent=(message.headers or {}).get("traceparent")):
                reply = await handler(value)
            if reply is not None and message.reply:
                await self.publish(message.reply, reply)

        self._subscriptions.append((subject, answer))

    async def publish(self, subject: str, value: msgspec.Struct) -> bool:
        """Sends at most once. False if it was not sent."""
        try:
            await self.client.publish(subject, _payload(value), headers=_trace_headers() or None)
        except (BusError, *_FAILURES) as error:
            if self.connected:
                log.error("message not sent", subject=subject, error=str(error))
            return False
        return True

    async def request(
        self,
        subject: str,
        value: msgspec.Struct,
        kind: type[T],
        *,
        timeout: float,
        headers: Mapping[str, str] | None = None,
    ) -> T:
        """Raises BusError. After a timeout, the request may or may not have been acted on."""
        sent_headers = {**_trace_headers(), **(headers or {})}
        try:
            with cancellable():
                reply = await self.client.request(
                    subject, _payload(value), timeout, headers=sent_headers or None
                )
            return decode(reply.data, kind)
        except nats.errors.NoRespondersError as error:
            raise BusError(f"nothing is listening on {subject}") from error
        except TimeoutError as error:
            raise BusError(f"no answer on {subject} within {timeout:g} s") from error
        except (MalformedError, *_FAILURES) as error:
            raise BusError(f"request on {subject} failed: {error}") from error

    async def run(self) -> None:
        while True:
            client, was_up = _Client(), False
            try:
                await self._hold(client)
            except _FAILURES as error:
                self._note_failure(error)
            finally:
                self._client, was_up = None, self._up.is_set()
                self._up.clear()
                with cancellable(), suppress(*_FAILURES):
                    async with asyncio.timeout(_RETRY_SECONDS):
                        await client.close()
            # Another server of a cluster can take over at once.
            await asyncio.sleep(_RETRY_SECONDS / 10 if was_up else _RETRY_SECONDS)

    async def _hold(self, client: Client) -> None:
        """Connects, and returns by raising once the connection is lost."""
        address = self.address
        closed = asyncio.Event()

        async def on_closed() -> None:
            closed.set()

        async def on_error(error: Exception) -> None:
            if client.is_connected:
                # Denied publishes, dropped messages and handlers' exceptions are told only here.
                log.error("bus error", error=str(error), exc_info=error)
            else:
                self._note_failure(error)

        connecting = client.connect(
            address.url,
            name=self._name,
            user=address.user,
            password=address.password,
            tls=ssl.create_default_context(cafile=address.ca_file) if address.ca_file else None,
            tls_hostname=address.tls_hostname,
            inbox_prefix=address.inbox_prefix,
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            ping_interval=_PING_SECONDS,
            max_outstanding_pings=3,
            error_cb=on_error,
            closed_cb=on_closed,
        )
        with cancellable():
            await connecting
            for subject, callback in self._subscriptions:
                await client.subscribe(subject, cb=callback, pending_bytes_limit=_PENDING_BYTES)
            await client.flush()
        self._client = client
        self._up.set()
        self.last_error = "the connection was lost"
        log.info("connected to NATS")
        for connected in self._on_connect:
            connected()
        # Closing a TLS connection to a silent peer delays the callback, so look as well as listen.
        while not client.is_closed:
            with suppress(TimeoutError):
                async with asyncio.timeout(_PING_SECONDS):
                    await closed.wait()
        raise ConnectionError(f"the connection was lost: {client.last_error}")

    def _note_failure(self, error: Exception) -> None:
        text = str(error) or type(error).__name__
        # "No servers" only repeats the failure before it.
        if text != self.last_error and not isinstance(error, nats.errors.NoServersError):
            self.last_error = text
            log.warning("NATS is unreachable", error=text)


def _payload(value: msgspec.Struct) -> bytes:
    data = encode(value)
    if len(data) > MAX_MESSAGE_BYTES:
        raise BusError(f"{type(value).__name__} is {len(data):,} bytes; the limit is {MAX_MESSAGE_BYTES:,}")
    return data


def _trace_headers() -> dict[str, str]:
    traceparent = current_traceparent()
    return {"traceparent": traceparent} if traceparent else {}


def _parse(message: Msg, kind: type[T]) -> T | None:
    try:
        return decode(message.data, kind)
    except MalformedError as error:
        log.warning("malformed message dropped", subject=message.subject, error=str(error)[:300])
        return None
