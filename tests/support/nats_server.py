"""A real nats-server with JetStream, on loopback."""

import asyncio
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from urllib.request import urlopen

import nats
import pytest

from aliquot_lab import tools
from aliquot_lab.errors import LabError
from aliquot_lab.waiting import wait_for
from aliquot_model.subjects import EVENT_STREAM, USAGE_STREAM
from tests.support.processes import end, free_port, listening, spawn


async def is_replicated(client):
    """Whether every replica of both streams has caught up."""
    for stream in (EVENT_STREAM, USAGE_STREAM):
        group = (await client.jsm(timeout=2).stream_info(stream)).cluster
        assert group and group.leader and [each.current for each in group.replicas or ()] == [True, True], (
            group
        )
    return True


def wait_replicated(is_whole, restart):
    """A 2.10 server that starts empty sometimes stays outside its cluster, until it is restarted."""
    what = "the streams to have three current replicas"
    for _ in range(2):
        with suppress(LabError):
            return wait_for(is_whole, what, timeout=25)
        restart()
    return wait_for(is_whole, what)


class NatsServer:
    def __init__(self, folder):
        tools.require("nats")
        self.folder = folder
        self.port = free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.name = "test"
        self.log = folder / "nats.log"
        self.config = ""  # further server configuration, read at the next start
        self.process = None

    def start(self):
        (self.folder / "nats.conf").write_text(f"{self.config}\nserver_name: {self.name}\n")
        flags = ["--addr=127.0.0.1", f"--port={self.port}", "--jetstream", f"--store_dir={self.folder}"]
        command = [tools.program("nats-server"), *flags, f"--config={self.folder / 'nats.conf'}"]
        self.process = spawn(command, self.log)
        wait_for(lambda: self.process.poll() is not None or listening(self.port), "nats-server to listen")
        assert self.process.poll() is None, self.log.read_text()

    def stop(self):
        end(self.process)

    def wipe(self):
        """Deletes the JetStream store of a stopped server."""
        shutil.rmtree(self.folder / "jetstream")

    def restart(self, *, wipe=False):
        self.stop()
        if wipe:
            self.wipe()
        self.start()


class NatsCluster:
    """Three servers behind one port, which leads each connection to any that is up, as a Service does."""

    def __init__(self, folder, started=3):
        self._started = started
        self.servers, routes = [], [free_port() for _ in range(3)]
        self._monitors = [f"127.0.0.1:{free_port()}" for _ in routes]
        for number, route in enumerate(routes):
            (folder / str(number)).mkdir()
            server = NatsServer(folder / str(number))
            peers = ", ".join(f'"nats://127.0.0.1:{each}"' for each in routes)
            server.name = f"nats-{number}"
            server.config = (
                f"http: {self._monitors[number]}\n"
                f"cluster {{name: test, listen: 127.0.0.1:{route}, no_advertise: true, routes: [{peers}]}}"
            )
            self.servers.append(server)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"nats://127.0.0.1:{self._listener.getsockname()[1]}"

    def __enter__(self):
        for server in self.servers[: self._started]:
            server.start()
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for server in self.servers:
            if server.process:
                server.stop()

    def wait_whole(self):
        async def whole():
            async with await nats.connect(self.url, allow_reconnect=False) as client:
                return await is_replicated(client)

        def asked():
            with suppress(nats.errors.Error, OSError), ThreadPoolExecutor(1) as pool:
                # For a second or so, a leader still counts a server that was wiped as current.
                for monitor in self._monitors:
                    urlopen(f"http://{monitor}/healthz", timeout=5).close()
                return pool.submit(asyncio.run, whole()).result()

        wait_replicated(asked, lambda: [server.restart() for server in self.servers])

    def _accept(self):
        with suppress(OSError):
            for turn in count():
                client, _ = self._listener.accept()
                for server in self.servers[turn % 3 :] + self.servers[: turn % 3]:
                    with suppress(ConnectionError):
                        inner = socket.create_connection(("127.0.0.1", server.port))
                        for ends in ((client, inner), (inner, client)):
                            ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                            threading.Thread(target=_carry, args=ends, daemon=True).start()
                        break


def _carry(source, sink):
    with source:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def nats_server(tmp_path_factory):
    server = NatsServer(tmp_path_factory.mktemp("nats"))
    server.start()
    yield server
    server.stop()
