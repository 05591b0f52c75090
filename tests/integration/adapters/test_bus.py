import asyncio

import nats
import pytest

from aliquot_bus import Bus, BusAddress, BusError, EventPublisher, Latest, keep_streams
from aliquot_model import subjects
from aliquot_model.codec import decode
from aliquot_model.events import Event, EventData
from aliquot_model.inventory import Inventory
from aliquot_model.messages import Resync, WhyAnswer, WhyQuery
from tests.support.tasks import running, until

NODE = "gpu-7.eu-west-1.compute.internal"


def bus_to(server):
    return Bus(BusAddress(url=server.url), name="test")


async def test_malformed_messages_are_dropped_and_the_next_one_arrives(nats_server):
    bus, received = bus_to(nats_server), []
    bus.subscribe(subjects.inventory(subjects.EVERY_NODE), Inventory, received.append)
    async with running(bus.run()), await nats.connect(nats_server.url) as sender:
        await bus.wait_connected()
        for payload in (b"", b"\xff", b"[" * 100_000, b'{"node": 7}', b'{"version": 2, "node": "a"}'):
            await sender.publish(subjects.inventory(NODE), payload)
        await sender.publish(subjects.inventory(NODE), b'{"node": "good", "from_a_later_release": 1}')
        await until(lambda: received)
    assert received == [Inventory(node="good")]


async def test_subscriptions_and_the_latest_value_come_back_with_the_server(nats_server):
    bus, received, version = bus_to(nats_server), [], "before"
    bus.subscribe(subjects.inventory(NODE), Inventory, lambda seen: received.append(seen.driver_version))
    latest = Latest(
        bus, subjects.inventory(NODE), lambda: Inventory(node=NODE, driver_version=version), node=NODE
    )
    async with running(bus.run(), latest.run()):
        await until(lambda: "before" in received)
        nats_server.stop()
        await until(lambda: not bus.connected)
        assert not await bus.publish(subjects.RESYNC, Resync())
        version = "after"
        nats_server.start()
        await until(lambda: "after" in received)


async def test_a_connection_that_is_lost_with_messages_unsent_leaves_no_task_behind(nats_server):
    bus = bus_to(nats_server)
    bus.subscribe(subjects.inventory(NODE), Inventory, print)
    async with running(bus.run()):
        await bus.wait_connected()
        tasks = len(asyncio.all_tasks())
        for _ in range(3):
            client = bus.client
            nats_server.stop()
            while await bus.publish(subjects.RESYNC, Resync()):  # noqa: ASYNC110
                await asyncio.sleep(0)
            nats_server.start()
            await until(lambda lost=client: bus.connected and bus.client is not lost)
        await until(lambda: len(asyncio.all_tasks()) <= tasks, timeout=20)


async def test_a_request_that_cannot_be_served_says_why_and_costs_no_connection(nats_server):
    async def answer(query):
        return WhyAnswer(summary=query.name)

    async def ask(subject, name):
        return await bus.request(subject, WhyQuery(namespace="a", name=name), WhyAnswer, timeout=30)

    bus = bus_to(nats_server)
    bus.serve(subjects.WHY, WhyQuery, answer)
    async with running(bus.run()):
        await bus.wait_connected()
        with pytest.raises(BusError, match="nothing is listening"):
            await ask(subjects.decision(NODE), "pod")
        with pytest.raises(BusError, match="the limit is 900,000"):
            await ask(subjects.WHY, "x" * (1 << 20))
        assert (await ask(subjects.WHY, "pod")).summary == "pod"


async def test_events_wait_out_a_wiped_server_and_are_stored_once_and_in_order(nats_server):
    bus = bus_to(nats_server)
    publisher = EventPublisher(bus, service="test")
    async with running(bus.run(), keep_streams(bus), publisher.run()):
        await until(lambda: (nats_server.folder / "jetstream/$G/streams" / subjects.EVENT_STREAM).exists())
        nats_server.stop()
        for card in ("a", "b", "a", "c"):
            publisher.emit(EventData(kind="card-health", message="Lost.", node=NODE, card=card))
        nats_server.wipe()
        nats_server.start()
        await until(lambda: (nats_server.folder / "jetstream/$G/streams" / subjects.EVENT_STREAM).exists())
        async with await nats.connect(nats_server.url) as reader:
            stream = await reader.jetstream().subscribe(subjects.EVENTS, ordered_consumer=True)
            stored = [decode((await stream.next_msg(timeout=60)).data, Event) for _ in range(3)]
    assert [event.data.card for event in stored] == ["a", "b", "c"]
