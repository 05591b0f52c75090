"""Events and usage on their way into real NATS servers, and out again."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import pytest

from aliquot_bus import Bus, BusAddress, BusError, EventPublisher, keep_streams
from aliquot_bus.bulk import read_all
from aliquot_bus.moving import move_history
from aliquot_bus.replay import replay
from aliquot_bus.streams import extent
from aliquot_cli.cluster.history import gather_report
from aliquot_enforcer.totals.journal import Journal
from aliquot_enforcer.totals.rates import Rate
from aliquot_model import subjects
from aliquot_model.codec import decode
from aliquot_model.events import Event, EventData
from aliquot_model.grants import PodRef
from aliquot_model.totals import TotalsQuery
from aliquot_overview.report import Report
from tests.support.nats_server import NatsCluster, NatsServer
from tests.support.tasks import running, until


def bus_to(server):
    return Bus(BusAddress(url=server.url), name="test")


def emit(publisher, *numbers, padding=0):
    for number in numbers:
        pod = PodRef("default", "a", f"uid-{number}")
        publisher.emit(EventData(kind="bound", message=f"{number}{' ' * padding}", pod=pod))


async def follow(bus, seen):
    async for stored in replay(bus, subjects.EVENTS, since=None, follow=True, patience=0):
        seen.append(int(decode(stored, Event).data.message))


async def wait_stream(bus, stream=subjects.USAGE_STREAM):
    async with asyncio.timeout(60):
        while True:
            try:
                return await extent(bus, stream)
            except BusError:
                await asyncio.sleep(0.05)


async def test_events_that_a_killed_process_had_not_sent_are_sent_by_the_next(nats_server, tmp_path):
    bus, seen = bus_to(nats_server), []
    for numbers in ((0, 1), (2,), (3,)):
        publisher = EventPublisher(bus, service="test")
        publisher.keep_in(tmp_path)
        emit(publisher, *numbers)
    async with running(bus.run(), keep_streams(bus), publisher.run(), follow(bus, seen)):
        await until(lambda: len(seen) == 4 and not list(tmp_path.iterdir()))
    assert seen == [0, 1, 2, 3]


async def test_an_event_that_the_stream_refuses_holds_up_no_other_and_is_not_lost(nats_server):
    bus, seen = bus_to(nats_server), []
    publisher = EventPublisher(bus, service="test")

    async def allow(size):
        config = (await bus.client.jsm().stream_info(subjects.EVENT_STREAM)).config
        await bus.client.jsm().update_stream(replace(config, max_msg_size=size))

    async with running(bus.run(), keep_streams(bus), publisher.run(), follow(bus, seen)):
        await wait_stream(bus)
        await allow(2000)
        emit(publisher, 0, padding=5000)
        emit(publisher, 1, 2)
        await until(lambda: seen == [1, 2])
        await allow(-1)
        emit(publisher, 3)
        await until(lambda: seen == [1, 2, 0, 3])


async def test_a_follower_misses_nothing_while_each_server_of_a_cluster_is_replaced_in_turn(tmp_path):
    with NatsCluster(tmp_path) as cluster:
        writer, reader, seen, sent = bus_to(cluster), bus_to(cluster), [], 0
        publisher = EventPublisher(writer, service="test")
        tasks = (
            writer.run(),
            reader.run(),
            keep_streams(writer, replicas=3),
            publisher.run(),
            follow(reader, seen),
        )
        async with running(*tasks):
            for server in cluster.servers:
                await asyncio.to_thread(cluster.wait_whole)
                emit(publisher, *range(sent, sent + 50))
                await until(lambda sent=sent: len(seen) > sent)
                server.stop()
                server.wipe()
                sent += 50
                await until(lambda sent=sent: len(seen) >= sent)
                await asyncio.to_thread(server.start)
            assert seen == list(range(sent))


async def test_a_server_that_is_catching_up_shortens_no_reading(tmp_path):
    """A consumer counts what its own server has, and a former leader still answers for the stream."""
    found = set()

    async def events(patience=0):
        wanted = subjects.event("*", "a")
        return len([each async for each in replay(bus, wanted, since=began, follow=False, patience=patience)])

    async def usage():
        return sum([len(block) async for block in read_all(bus, subjects.USAGE_STREAM, None)])

    async def has_any():
        return bool((await extent(bus, subjects.USAGE_STREAM)).first_at)

    async def settles(count):
        async with asyncio.timeout(60):
            while await events(patience=60) != count:  # noqa: ASYNC110
                await asyncio.sleep(0.05)

    async def note(read):
        with suppress(BusError):
            found.add((read.__name__, await read()))

    with NatsCluster(tmp_path) as cluster:
        bus, began = bus_to(cluster), datetime.now(UTC)
        async with running(bus.run(), keep_streams(bus, replicas=3)):
            await asyncio.to_thread(cluster.wait_whole)
            for subject in (subjects.event("bound", "a"), subjects.period("a")):
                for _ in range(999):
                    await bus.client.publish(subject, b"{}")
                await bus.client.jetstream(timeout=60).publish(subject, b"{}")
            await bus.client.jetstream(timeout=60).publish(subjects.event("bound", "other"), b"{}")
            leader = (await bus.client.jsm().stream_info(subjects.USAGE_STREAM)).cluster.leader
            [server] = [each for each in cluster.servers if each.name == leader]
            await asyncio.to_thread(server.restart, wipe=True)
            async with asyncio.TaskGroup() as group:
                whole = group.create_task(asyncio.to_thread(cluster.wait_whole))
                while not whole.done() or len(dict(found)) < 3:
                    for read in (events, usage, has_any):
                        group.create_task(note(read))
                    await asyncio.sleep(0.1)
            assert found == {("events", 1000), ("usage", 1000), ("has_any", True)}

            # None of these is a server that is behind.
            began = datetime.now(UTC)
            assert await events(patience=60) == 0
            began = None
            await bus.client.jsm(timeout=60).delete_msg(subjects.EVENT_STREAM, 500)
            await settles(999)
            await bus.client.jsm(timeout=60).purge_stream(subjects.EVENT_STREAM)
            await settles(0)


async def test_streams_are_made_without_a_server_that_is_missing_and_reach_it_later(tmp_path, monkeypatch):
    """Of NATS 2.10. From 2.12, a new cluster has no leader until all its servers are there."""
    monkeypatch.setattr("aliquot_bus.streams._PATIENT_TRIES", 1)
    with NatsCluster(tmp_path, started=2) as cluster:
        bus, seen = bus_to(cluster), []
        publisher = EventPublisher(bus, service="test")
        async with running(bus.run(), keep_streams(bus, replicas=3), publisher.run(), follow(bus, seen)):
            emit(publisher, 0)
            await until(lambda: seen == [0])
            await asyncio.to_thread(cluster.servers[2].start)
            await asyncio.to_thread(cluster.wait_whole)


async def test_a_lone_servers_history_moves_once_however_often_it_is_moved(nats_server, tmp_path):
    old, new, seen = bus_to(nats_server), NatsServer(tmp_path), []
    publisher = EventPublisher(old, service="test")
    emit(publisher, *range(300))
    async with running(old.run(), keep_streams(old), publisher.run(), follow(old, seen)):
        await until(lambda: len(seen) == 300)
    new.start()
    try:
        bus, seen = bus_to(new), []
        async with running(bus.run(), keep_streams(bus), follow(bus, seen)):
            assert [await move_history(nats_server.url, bus.address) for _ in range(2)] == [300, 0]
            await until(lambda: seen == list(range(300)))
    finally:
        new.stop()


def finish(journal, *names):
    """Each pod held a card for an hour."""
    accounts, now = journal.accounts, time.time()
    accounts.began = 0
    for name in names:
        accounts.begin(PodRef("team", name, name), "team", now - 3600)
        accounts.set_rates(name, {("main", "T4"): Rate(1, 1024)})
        accounts.end(name, now, now)
    journal.changed()


async def card_hours(bus, nodes=("node-1",)):
    report, gaps = await gather_report(
        bus, nodes, partial(Report, "namespace", namespace=None, since=None), since=None
    )
    return round(sum(row.card_hours for row in report.rows()), 3), gaps


async def test_totals_outlast_a_killed_enforcer_and_a_wiped_server_and_count_once(nats_server, tmp_path):
    reader = bus_to(nats_server)

    def enforcer():
        bus = bus_to(nats_server)
        journal = Journal(tmp_path, "node-1", bus)
        bus.serve(subjects.totals("node-1"), TotalsQuery, journal.answer)
        return journal, bus

    async def wait_total(hours):
        async with asyncio.timeout(60):
            while await card_hours(reader) != (hours, []):  # noqa: ASYNC110
                await asyncio.sleep(0.1)

    async with running(reader.run(), keep_streams(reader)):
        await wait_stream(reader)
        journal, _ = enforcer()
        finish(journal, "a", "b")
        await journal.save()
        for hours in (3, 4):
            journal, bus = enforcer()
            async with running(bus.run(), journal.run()):
                finish(journal, f"pod-{hours}")
                await wait_total(hours)
                nats_server.restart(wipe=True)
                await wait_stream(reader)
                await wait_total(hours)
        hours, [gap] = await card_hours(reader)
        assert hours == 4 and gap.startswith("No answer came from node-1")


async def test_a_long_stream_is_read_whole_and_in_order(nats_server):
    bus, numbers = bus_to(nats_server), range(10_000)
    async with running(bus.run(), keep_streams(bus)):
        await wait_stream(bus)
        assert [block async for block in read_all(bus, subjects.USAGE_STREAM, None)] == []
        for number in numbers[:-1]:
            await bus.client.publish(
                subjects.period("a"), b'{"n":%d}' % number, headers={"Nats-Msg-Id": str(number)}
            )
        await bus.client.jetstream(timeout=60).publish(subjects.period("a"), b'{"n":%d}' % numbers[-1])
        read = [each async for block in read_all(bus, subjects.USAGE_STREAM, None) for each in block]
        assert read == [b'{"n":%d}\r\n' % number for number in numbers]
        with pytest.raises(BusError, match="no stream OTHER"):
            await anext(read_all(bus, "OTHER", None))
