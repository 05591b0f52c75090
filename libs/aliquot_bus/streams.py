"""The two JetStream streams: keeping them there, storing in them, and asking what they hold."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import msgspec
import nats.errors
from nats.aio.client import Client
from nats.js.api import DiscardPolicy, StorageType, StreamConfig
from nats.js.errors import NotFoundError

from aliquot_bus.connection import Bus, BusError, cancellable
from aliquot_model import subjects
from aliquot_model.codec import MalformedError, decode
from aliquot_telemetry import get_logger

EVENT_SECONDS, EVENT_MIB = 7 * 86400, 256
USAGE_SECONDS, USAGE_MIB = 400 * 86400, 1024
# While a cluster elects a leader, a request is not answered at all.
ANSWER_SECONDS = 2.0
_CHECK_SECONDS = 30
_REPEAT_SECONDS = 600
_PATIENT_TRIES = 8
_NO_SUCH_STREAM = 10059

log = get_logger(__name__)


class RefusedError(BusError):
    """The stream is there, and would not do it."""


class Extent(NamedTuple):
    """What a stream holds."""

    created: datetime
    first_at: datetime | None  # when its oldest message was stored
    trimmed: bool  # older ones have gone, for their age or for room
    ever_stored: int  # but for any that were deleted from its middle
    replicated: bool


class _Complaint(msgspec.Struct):
    description: str = ""
    err_code: int = 0


class _State(msgspec.Struct):
    messages: int
    first_seq: int
    first_ts: datetime
    last_seq: int
    num_deleted: int = 0


class _Peer(msgspec.Struct):
    name: str


class _Group(msgspec.Struct):
    leader: str = ""
    replicas: tuple[_Peer, ...] = ()  # all but the server that answers

    def leader_answers(self) -> bool:
        return bool(self.leader and self.replicas) and _Peer(self.leader) not in self.replicas


class _Config(msgspec.Struct):
    num_replicas: int = 1


class _Answer(msgspec.Struct):
    error: _Complaint | None = None
    created: datetime | None = None
    state: _State | None = None
    config: _Config = msgspec.field(default_factory=_Config)
    cluster: _Group = msgspec.field(default_factory=_Group)


async def store(
    bus: Bus, subject: str, event: msgspec.Struct, identity: str, traceparent: str | None = None
) -> None:
    """Returns once the stream has the event. Raises BusError."""
    headers = {"Nats-Msg-Id": identity, "Content-Type": "application/cloudevents+json"}
    headers |= {"traceparent": traceparent} if traceparent else {}
    answer = await bus.request(subject, event, _Answer, timeout=ANSWER_SECONDS, headers=headers)
    if answer.error:
        raise RefusedError(answer.error.description)


async def extent(bus: Bus, stream: str) -> Extent:
    """Raises BusError."""
    try:
        answer = await _ask_leader(bus.client, stream)
    except TimeoutError as error:
        raise BusError(f"no server that leads the stream {stream} answered") from error
    except (MalformedError, nats.errors.Error, OSError) as error:
        raise BusError(f"NATS cannot show the stream {stream}: {error}") from error
    if answer.created is None or (state := answer.state) is None:
        complaint = answer.error or _Complaint()
        raise RefusedError(
            f"NATS has no stream {stream}; the scheduler creates it when it connects"
            if complaint.err_code == _NO_SUCH_STREAM
            else f"NATS cannot show the stream {stream}: {complaint.description}"
        )
    return Extent(
        answer.created,
        state.first_ts if state.messages else None,
        state.first_seq > 1,
        state.last_seq - state.num_deleted,
        answer.config.num_replicas > 1,
    )


async def _ask_leader(client: Client, stream: str) -> _Answer:
    """A server that has just come back answers too, with the little that it has."""
    with cancellable():
        inbox = await client.subscribe(client.new_inbox())
        try:
            await client.publish(f"$JS.API.STREAM.INFO.{stream}", reply=inbox.subject)
            while True:
                if not (data := (await inbox.next_msg(ANSWER_SECONDS)).data):
                    raise nats.errors.NoRespondersError
                answer = decode(data, _Answer)
                if answer.config.num_replicas == 1 or answer.cluster.leader_answers():
                    return answer
        finally:
            with suppress(nats.errors.Error, OSError):
                await inbox.unsubscribe()


async def keep_streams(bus: Bus, *, replicas: int = 1, usage_mib: int = USAGE_MIB) -> None:
    """Creates each stream whenever it is missing.

    One that exists keeps its operator's settings, but never fewer replicas or less room for usage than this.
    """

    def config(name: str, subject: str, seconds: int, mib: int) -> StreamConfig:
        return StreamConfig(
            name=name,
            subjects=[subject],
            storage=StorageType.FILE,
            discard=DiscardPolicy.OLD,
            max_age=seconds,
            max_bytes=mib << 20,
            duplicate_window=_REPEAT_SECONDS,
            num_replicas=replicas,
        )

    wanted = (
        (config(subjects.EVENT_STREAM, subjects.EVENTS, EVENT_SECONDS, EVENT_MIB), 0),
        (config(subjects.USAGE_STREAM, subjects.PERIODS, USAGE_SECONDS, usage_mib), usage_mib << 20),
    )
    reconnected = asyncio.Event()
    bus.on_connect(reconnected.set)
    failures = 0
    while True:
        await bus.wait_connected()
        reconnected.clear()
        # While a server has not joined the cluster, fewer replicas are better than no stream.
        at_first = max(replicas - 1, 1) if failures >= _PATIENT_TRIES else replicas
        with cancellable():
            kept = [await _keep(bus, *each, at_first) for each in wanted]
        failures = 0 if all(kept) else failures + 1
        with suppress(TimeoutError):
            async with asyncio.timeout(_CHECK_SECONDS if all(kept) else ANSWER_SECONDS):
                await reconnected.wait()


async def _keep(bus: Bus, wanted: StreamConfig, least_bytes: int, first_replicas: int) -> bool:
    try:
        streams = bus.client.jsm(timeout=ANSWER_SECONDS)
        try:
            present = (await streams.stream_info(str(wanted.name))).config
        except NotFoundError:
            await streams.add_stream(replace(wanted, num_replicas=first_replicas))
            log.info("created a stream", stream=wanted.name, replicas=first_replicas)
            return first_replicas == wanted.num_replicas
        raised = replace(
            present,
            num_replicas=max(present.num_replicas or 1, wanted.num_replicas or 1),
            max_bytes=least_bytes if 0 < (present.max_bytes or 0) < least_bytes else present.max_bytes,
        )
        if raised != present:
            await streams.update_stream(raised)
            log.info("enlarged a stream", stream=wanted.name)
    except (BusError, nats.errors.Error, TimeoutError) as error:
        log.warning("cannot keep a stream", stream=wanted.name, error=str(error))
        return False
    return True
