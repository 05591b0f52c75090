"""`aliquot usage`: who was granted what over a time, and what they made of it."""

import csv
import json
import re
import sys
from collections.abc import Iterable
from datetime import datetime
from functools import partial
from itertools import islice, starmap
from typing import Any

import msgspec
from msgspec.structs import asdict, astuple

from aliquot_bus import BusError
from aliquot_cli.cluster.bus_access import open_bus
from aliquot_cli.cluster.connection import connect
from aliquot_cli.cluster.history import gather_report
from aliquot_cli.cluster.options import CommandError, Target
from aliquot_cli.printing.text import printable
from aliquot_kube.objects import Node
from aliquot_overview import is_managed
from aliquot_overview.report import Report, Row

_HEADINGS = ("CARD-HOURS", "GRANTED GIB-H", "USED GIB-H", "WASTED GIB-H", "WASTE", "GPU-HOURS")
_ROWS_AT_A_TIME = 4096
# A spreadsheet would run a formula, and turn 007, 1e5, true or mar-1 into a number or a date.
_NOT_TEXT = re.compile(
    r"[^A-Za-z]|(true|false)$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-./ ]?[0-9][-0-9./ ]*$",
    re.IGNORECASE,
)


async def print_usage(
    target: Target,
    namespace: str | None,
    all_namespaces: bool,
    *,
    by: str,
    label: str,
    since: datetime | None,
    until: datetime | None,
    output: str,
) -> None:
    async with connect(target) as cluster, open_bus(cluster) as bus:
        nodes = [node.metadata.name for node in await cluster.list("/api/v1/nodes", Node) if is_managed(node)]
        scope = cluster.scope(namespace, all_namespaces)
        new_report = partial(Report, by, label=label, namespace=scope, since=since, until=until)
        try:
            report, gaps = await gather_report(bus, nodes, new_report, since=since, label=label)
        except BusError as error:
            raise CommandError(f"The usage cannot be read: {error}. Run `aliquot doctor`.") from error
    if output == "json":
        write_json(by, report.rows(), partial=bool(gaps))
    elif output == "csv":
        write_csv(by, report.rows())
    else:
        write_table(label or by, report.rows())
    sys.stdout.flush()
    for gap in gaps:
        print(f"aliquot: {printable(gap)}", file=sys.stderr)


def write_json(by: str, rows: Iterable[Row], *, partial: bool) -> None:
    """An array with a row on each line."""
    fields: list[Any] = [by, *Row.__struct_fields__[1:], ("partial", bool, partial)]
    named = starmap(msgspec.defstruct("Row", fields, gc=False), map(astuple, rows))
    encoder, lead = msgspec.json.Encoder(), b"[\n"
    while batch := list(islice(named, _ROWS_AT_A_TIME)):
        lines = encoder.encode_lines(batch)[:-1]
        if not lines.isascii() or b"\x7f" in lines:
            # The slower encoder escapes whatever a terminal might obey.
            lines = "\n".join(json.dumps(asdict(each)) for each in batch).encode()
        sys.stdout.buffer.writelines((lead, lines.replace(b"\n", b",\n")))
        lead = b",\n"
    sys.stdout.buffer.write(b"\n]\n" if lead == b",\n" else b"[]\n")


def write_csv(by: str, rows: Iterable[Row]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow((by, *Row.__struct_fields__[1:]))
    for key, *amounts in map(astuple, rows):
        name = f"'{key}" if by != "day" and _NOT_TEXT.match(key) else key
        writer.writerow((printable(name), *[f"{each:.6f}" for each in amounts]))


def write_table(heading: str, rows: Iterable[Row]) -> None:
    """The names come last, so that no row has to wait for the longest."""
    print(*(each.rjust(13) for each in _HEADINGS), "", printable(heading.upper()))
    totals = [0.0] * 5
    for row in rows:
        sys.stdout.write(_line(row))
        totals = [total + each for total, each in zip(totals, astuple(row)[1:], strict=True)]
    sys.stdout.write(_line(Row("(all)", *totals)))


def _line(row: Row) -> str:
    key, cards, granted, used, wasted, busy = astuple(row)
    waste = f"{wasted / granted:.0%}" if granted else "-"
    amounts = f"{cards:13,.3f} {granted:13,.3f} {used:13,.3f} {wasted:13,.3f} {waste:>13} {busy:13,.3f}"
    return f"{amounts}  {printable(key) or '(none)'}\n"
