"""Reads the lab's NATS with plain nats-py and the chart's own users. Each call makes its own connection."""

import asyncio
import base64
import ssl
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import nats
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy

from aliquot_lab.chart import NAMESPACE
from aliquot_lab.errors import LabError
from aliquot_model import subjects
from aliquot_model.codec import decode, encode
from aliquot_model.events import Event
from aliquot_model.messages import Resync


class LabBus:
    def __init__(self, cluster):
        self._cluster = cluster

    @cached_property
    def url(self):
        if offered := self._cluster.home.addresses().nats:
            return offered
        service = self._cluster.api.get(f"/api/v1/namespaces/{NAMESPACE}/services/aliquot-nats")
        return f"tls://127.0.0.1:{self._cluster.offer(service['spec']['clusterIP'], 4222)}"

    async def connect(self, user="operator"):
        """A nats-py client for one of the chart's users."""
        name = "aliquot-nats" if user in ("operator", "subscriber") else f"aliquot-nats-{user}"
        data = self._cluster.api.get(f"/api/v1/namespaces/{NAMESPACE}/secrets/{name}")["data"]
        secret = {key: base64.b64decode(value).decode() for key, value in data.items()}
        return await nats.connect(
            self.url,
            user=user,
            password=secret[user],
            tls=ssl.create_default_context(cadata=secret["ca.crt"]),
            inbox_prefix=f"_INBOX_{user}",
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
        )

    def call(self, work, user="operator"):
        """The result of `await work(client)`. Works whether or not the test has an event loop running."""

        async def connected():
            client = await self.connect(user)
            try:
                return await work(client)
            finally:
                await client.close()

        try:
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(asyncio.run, connected()).result()
        except (nats.errors.Error, OSError) as error:
            raise LabError(f"NATS: {error!r}") from error

    def publish(self, subject, data, *, user):
        async def send(client):
            await client.publish(subject, data)
            await client.flush()

        self.call(send, user)

    def latest(self, subject, node, kind):
        """What the node says now on one of its latest-wins subjects."""

        async def ask(client):
            answers = await client.subscribe(subject(node))
            await client.publish(subjects.RESYNC, encode(Resync(node=node)))
            return decode((await answers.next_msg(timeout=10)).data, kind)

        return self.call(ask)

    def events(self, since):
        async def read(client):
            config = ConsumerConfig(
                deliver_policy=DeliverPolicy.BY_START_TIME,
                opt_start_time=since,
                ack_policy=AckPolicy.NONE,
                inactive_threshold=5,
            )
            streams = client.jetstream()
            last = (await streams.stream_info(subjects.EVENT_STREAM)).state.last_seq
            consumer = await streams.add_consumer(subjects.EVENT_STREAM, config)
            stored = await streams.pull_subscribe_bind(consumer.name, subjects.EVENT_STREAM)
            # In a cluster, the consumer's server may not have the newest yet.
            found, reached = [], consumer.delivered.stream_seq
            while reached < last:
                found += await stored.fetch(last - reached)
                reached = found[-1].metadata.sequence.stream
            return [decode(each.data, Event) for each in found if each.metadata.timestamp >= since]

        return self.call(read)
