"""Reading a long stream of JSON objects at the speed of the server.

nats-py builds an object for each message, which would take most of a report's time. So this speaks the few
lines of the protocol itself, on a connection of its own, and cuts the payloads out of whole blocks.
"""

import asyncio
import io
import json
import ssl
import uuid
from collections.abc import AsyncIterator
from contextlib import closing
from datetime import datetime
from urllib.parse import urlsplit

from aliquot_bus.connection import Bus, BusAddress, BusError
from aliquot_bus.replay import FAILURES, cause_of, new_reader

_BATCH = 4096
_BLOCK_BYTES = 1 << 20
_SILENCE_SECONDS = 5
_PORT = 4222
_BRACE = ord("{")
_NO_MORE = {b"NATS/1.0 404 No Messages\r\n", b"NATS/1.0 408 Request Timeout\r\n"}
_STATUS_LINES = 8


async def read_all(bus: Bus, stream: str, since: datetime | None) -> AsyncIterator[list[bytes]]:
    """The messages that are stored now, in order, each as a line. Raises BusError, perhaps after some."""
    try:
        name, total = await new_reader(bus, stream, "", since)
        reader, writer = await _connect(bus.address)
        with closing(writer):
            inbox = f"{bus.address.inbox_prefix}.{uuid.uuid4().hex}"
            writer.write(f"SUB {inbox} 1\r\n".encode())
            asked, received, rest = 0, 0, b""
            while received < total:
                # Two requests at a time, so that the server reads while we do.
                while asked < total and asked - received <= _BATCH:
                    batch = min(_BATCH, total - asked)
                    request = json.dumps({"batch": batch, "no_wait": True})
                    subject = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{name}"
                    # Answering unasked is cheaper than looking for the server's pings.
                    writer.write(f"PONG\r\nPUB {subject} {inbox} {len(request)}\r\n{request}\r\n".encode())
                    asked += batch
                async with asyncio.timeout(_SILENCE_SECONDS):
                    block = await reader.read(_BLOCK_BYTES)
                if not block:
                    raise BusError("NATS closed the connection")
                # JSON has no line ends of its own, and no line of the protocol starts as an object does.
                lines = io.BytesIO(block).readlines()
                lines[0] = rest + lines[0]
                rest = b"" if block.endswith(b"\n") else lines.pop()
                payloads = [line for line in lines if line[0] == _BRACE]
                received += len(payloads)
                yield payloads
                if not _NO_MORE.isdisjoint(lines[-_STATUS_LINES:]):
                    return  # the rest expired meanwhile
    except FAILURES as error:
        raise BusError(cause_of(error)) from error


async def _connect(address: BusAddress) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    url = urlsplit(address.url)
    async with asyncio.timeout(_SILENCE_SECONDS):
        reader, writer = await asyncio.open_connection(url.hostname, url.port or _PORT, limit=_BLOCK_BYTES)
        try:
            greeting = await reader.readline()
            if url.scheme == "tls" or b'"tls_required":true' in greeting:
                context = ssl.create_default_context(cafile=address.ca_file)
                await writer.start_tls(context, server_hostname=address.tls_hostname or url.hostname)
        except BaseException:
            writer.close()
            raise
    user, password = address.user or url.username, address.password or url.password
    options = {"verbose": False, "headers": True, "name": "aliquot-cli", "user": user, "pass": password}
    writer.write(f"CONNECT {json.dumps(options)}\r\n".encode())
    return reader, writer
