"""Servers that a test runs on loopback."""

import os
import socket
import subprocess
from itertools import cycle

# Below those that the kernel gives to outgoing connections, and apart from the other workers'.
_FIRST_PORT = 17_000 + os.getpid() % 31 * 500
_PORTS = cycle(range(_FIRST_PORT, _FIRST_PORT + 500))


def free_port():
    return next(port for port in _PORTS if not listening(port))


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def spawn(command, log, env=None):
    """Starts a process that cannot outlive the thread that started it, however the test run ends."""
    with log.open("ab") as output:
        return subprocess.Popen(
            ["setpriv", "--pdeathsig=KILL", *map(str, command)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=env,
        )


def end(process):
    process.kill()
    process.wait()
