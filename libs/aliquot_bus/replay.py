"""Reading the public event stream, each stored event once, across restarts and wipes of NATS."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from datetime import datetime, timedelta

import nats.errors
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, ConsumerInfo, DeliverPolicy

from aliquot_bus.connection import Bus, BusError, cancellable
from aliquot_bus.streams import ANSWER_SECONDS, extent
from aliquot_model.subjects import EVENT_STREAM

_BATCH = 256
_FETCH_SECONDS = 1
_RETRY_SECONDS = 0.25
_ABANDONED_SECONDS = 30
_PLACINGS = 12
# The client rounds the server's nanoseconds, so resume a little early and skip what was seen.
_OVERLAP = timedelta(milliseconds=1)
_LOST = "an event was delayed or lost on its way from NATS"
FAILURES = (BusError, nats.errors.Error, OSError, TimeoutError)


async def replay(
    bus: Bus,
    subject: str,
    *,
    since: datetime | None,
    follow: bool,
    patience: float,
    on_outage: Callable[[str | None], object] = lambda cause: None,
) -> AsyncIterator[bytes]:
    """The events on one subject pattern, as stored.

    A follower hears of each outage, and with None of its end. Anyone else gets a BusError once one has
    lasted `patience` seconds.
    """
    last: Msg.Metadata | None = None
    failing_since: float | None = None
    while True:
        try:
            # By time, because a wiped stream counts from one again.
            async for message in _read(bus, subject, last.timestamp - _OVERLAP if last else since, follow):
                if failing_since is not None:
                    failing_since = None
                    on_outage(None)
                if message is not None and not (last and _seen(message.metadata, last)):
                    last = message.metadata
                    yield message.data
            return
        except FAILURES as error:
            if failing_since is None:
                failing_since = time.monotonic()
                on_outage(cause_of(error))
            if not follow and time.monotonic() - failing_since > patience:
                raise BusError(cause_of(error)) from error
        await asyncio.sleep(_RETRY_SECONDS)


async def stream_problem(bus: Bus) -> str | None:
    """Why the stream cannot be read now, if it cannot."""
    try:
        await extent(bus, EVENT_STREAM)
    except BusError as error:
        return str(error)
    return None


async def new_reader(bus: Bus, stream: str, subject: str, since: datetime | None) -> tuple[str, int]:
    """The name of a consumer that goes when it is left alone, and how many messages it has.

    A cluster puts a consumer on any of its servers, where it counts only what that one has. Whether that is
    everything shows only before the consumer has a filter.
    """
    held = await extent(bus, stream)

    async def put(name: str, only: str) -> ConsumerInfo:
        config = ConsumerConfig(
            name=name,
            # One subject: servers before 2.10 ignore a list of them and deliver everything.
            filter_subject=only or None,
            deliver_policy=DeliverPolicy.BY_START_TIME if since else DeliverPolicy.ALL,
            opt_start_time=since,
            ack_policy=AckPolicy.NONE,
            inactive_threshold=_ABANDONED_SECONDS,
            mem_storage=True,
        )
        with cancellable():
            return await bus.client.jetstream(timeout=ANSWER_SECONDS).add_consumer(stream, config)

    for _ in range(_PLACINGS):
        name = f"replay-{uuid.uuid4().hex}"
        if held.replicated:
            made = await put(name, "")
            skipped = made.delivered.stream_seq if made.delivered else 0
            if skipped + (made.num_pending or 0) < held.ever_stored:
                continue
        if subject or not held.replicated:
            made = await put(name, subject)
        return name, made.num_pending or 0
    raise BusError("the NATS servers are still catching up with each other")


async def _read(bus: Bus, subject: str, since: datetime | None, follow: bool) -> AsyncIterator[Msg | None]:
    """One consumer's messages, after a None that says it exists.

    The requests are made here: nats-py's `fetch` leaves the server's statuses in its queue, like messages.
    """
    client = bus.client
    name, pending = await new_reader(bus, EVENT_STREAM, subject, since)
    inbox = await client.subscribe(client.new_inbox())
    request = json.dumps({"batch": _BATCH, "expires": _FETCH_SECONDS * 10**9}).encode()
    delivered = expected = 0
    try:
        yield None
        while pending or follow:
            if not expected:
                await client.publish(
                    f"$JS.API.CONSUMER.MSG.NEXT.{EVENT_STREAM}.{name}", request, inbox.subject
                )
                expected = _BATCH
            with cancellable():
                message = await inbox.next_msg(_FETCH_SECONDS + ANSWER_SECONDS)
            if message.reply:
                delivered, expected = delivered + 1, expected - 1
                if message.metadata.sequence.consumer != delivered:
                    raise BusError(_LOST)
                pending = message.metadata.num_pending
                yield message
            else:  # a status: the request is over
                with cancellable():
                    state = await client.jetstream(timeout=ANSWER_SECONDS).consumer_info(EVENT_STREAM, name)
                if state.delivered and state.delivered.consumer_seq > delivered:
                    raise BusError(_LOST)
                pending, expected = state.num_pending or 0, 0
    finally:
        with suppress(*FAILURES):
            await inbox.unsubscribe()


def _seen(message: Msg.Metadata, last: Msg.Metadata) -> bool:
    return message.timestamp <= last.timestamp and message.sequence.stream <= last.sequence.stream


def cause_of(error: Exception) -> str:
    return str(error) or "NATS did not answer"
