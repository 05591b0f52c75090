"""`aliquot usage` over a million finished containers in a real NATS: the whole command's time and memory."""

import asyncio
import csv
import json
import os
import re
import subprocess
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from aliquot_bus import Bus, BusAddress, keep_streams
from aliquot_model import subjects
from aliquot_model.codec import encode
from aliquot_model.grants import PodRef
from aliquot_model.totals import ClosedPeriod, Position, usage_event
from tests.support.lab_pods import ALIQUOT
from tests.support.tasks import running

CONTAINERS, NODES, TEAMS = 1_000_000, 200, 50
TARGET_SECONDS, TARGET_MIB = 10, 300
REPORTS = [
    ("namespace", "json"),
    ("label=project", "json"),
    ("pod", "json"),
    ("pod", "csv"),
    ("pod", "table"),
]


def period(number, now, series):
    """Each held a quarter of a card for an hour, at some time in the last 29 days."""
    end, node, team = (
        now - timedelta(days=29) * (1 - number / CONTAINERS),
        number % NODES,
        f"team-{number % TEAMS}",
    )
    return ClosedPeriod(
        pod=PodRef(team, f"training-{number:07}-x7k2p", str(uuid.uuid4())),
        container="main",
        node=f"gpu-{node}",
        model="NVIDIA L40S",
        queue=team,
        labels={"app": "training", "project": f"project-{number % 500}"},
        start=end - timedelta(hours=1),
        end=end,
        card_seconds=900,
        granted_mib_seconds=12_285 * 3600,
        used_mib_seconds=8123.4 * 3600,
        gpu_seconds=612.5,
        position=Position(series=series[node], number=number // NODES + 1, previous_at=end),
    )


async def fill(url):
    bus, now, series = (
        Bus(BusAddress(url=url), name="test"),
        datetime.now(UTC),
        [uuid.uuid4().hex for _ in range(NODES)],
    )
    async with running(bus.run(), keep_streams(bus)):
        await bus.wait_connected()
        while len(await bus.client.jsm().streams_info()) < 2:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        for number in range(CONTAINERS):
            event = usage_event(period(number, now, series))
            headers = {"Nats-Msg-Id": event.id, "Content-Type": "application/cloudevents+json"}
            send = bus.client.publish if (number + 1) % 2000 else bus.client.jetstream(timeout=60).publish
            await send(subjects.period(event.data.pod.namespace), encode(event), headers=headers)
        return (await bus.client.jsm().stream_info(subjects.USAGE_STREAM)).state


def test_a_report_over_a_million_containers(nats_server, control_plane, tmp_path, monkeypatch):
    monkeypatch.setenv("ALIQUOT_NATS_PASSWORD", "any")
    stored = asyncio.run(fill(nats_server.url))
    print(f"\n{stored.messages:,} periods take {stored.bytes >> 20:,} MiB")
    measured = []
    for by, output in REPORTS:
        flags = [f"--kubeconfig={control_plane.kubeconfig}", f"--nats-url={nats_server.url}"]
        command = [ALIQUOT, "usage", "--since=30d", f"--by={by}", "-A", f"--output={output}", *flags]
        began = time.monotonic()
        with (tmp_path / "rows").open("w") as rows, subprocess.Popen(command, stdout=rows) as process:
            # By its own high-water mark: a child's rusage starts from the size of its parent.
            peak_mib = 0
            while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                peak_mib = high_water_mib(process.pid) or peak_mib
                time.sleep(0.02)
        measured.append((seconds := time.monotonic() - began, peak_mib))
        found = card_hours((tmp_path / "rows").read_text(), output)
        print(f"By {by}, as {output}: {len(found):,} rows in {seconds:.1f} s and {peak_mib} MiB")
        assert sum(found) == pytest.approx(CONTAINERS / 4)
    assert all(seconds < TARGET_SECONDS and mib < TARGET_MIB for seconds, mib in measured)


def card_hours(printed, output):
    if output == "table":
        return [float(line.split()[0]) for line in printed.splitlines()[1:-1]]
    rows = json.loads(printed) if output == "json" else csv.DictReader(printed.splitlines())
    return [float(row["card_hours"]) for row in rows]


def high_water_mib(pid):
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return found and int(found[1]) >> 10
