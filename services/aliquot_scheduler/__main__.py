"""The scheduler service: wiring only."""

import socket
import time
from functools import partial

from aliquot_bus import keep_streams
from aliquot_kube import Recorder
from aliquot_model import subjects
from aliquot_model.messages import Growth, WhyQuery
from aliquot_model.names import SCHEDULER_NAME
from aliquot_runtime import Service, run_service
from aliquot_runtime.web import WebServer
from aliquot_scheduler.autoscaling.signals import Signals
from aliquot_scheduler.extender.calls import Calls
from aliquot_scheduler.extender.protocol import extender_app
from aliquot_scheduler.garbage import collect_garbage
from aliquot_scheduler.settings import SchedulerSettings
from aliquot_scheduler.upkeep import Upkeep
from aliquot_scheduler.watches.feeds import Feeds
from aliquot_scheduler.watches.leadership import Leadership
from aliquot_scheduler.why import WhyServer
from aliquot_scheduler.writes.batch_statuses import BatchStatuses
from aliquot_scheduler.writes.binding import Binder
from aliquot_scheduler.writes.eviction import Evictor
from aliquot_scheduler.writes.gang_binding import GangBinder
from aliquot_scheduler.writes.quota_use import QuotaUse
from aliquot_scheduler.writes.resizes import Resizes
from aliquot_scheduler.writes.statuses import Statuses
from aliquot_scheduling.cache.cache import Cache
from aliquot_scheduling.planner import Planner


async def setup(service: Service, settings: SchedulerSettings) -> None:
    kube, bus, events = await service.connect_kube(), service.bus, service.events
    recorder = Recorder(kube, component=SCHEDULER_NAME)
    cache = Cache(time.monotonic, settings.node_policy, settings.card_policy, calendar=time.time)
    planner = Planner(cache, settings.keep_room_after_seconds)
    leadership = Leadership(socket.gethostname(), time.monotonic)
    feeds = Feeds(planner, leadership, kube, bus, settings)
    evictor = Evictor(planner, kube, recorder, events)
    binder = GangBinder(planner, Binder(planner, kube, bus), recorder)
    calls = Calls(
        planner,
        binder=binder,
        leadership=leadership,
        recorder=recorder,
        events=events,
        catch_up=feeds.catch_up,
        prepare=feeds.batch.prepare,
    )
    extender = WebServer(extender_app(calls), "127.0.0.1", settings.extender_port)
    bus.serve(subjects.WHY, WhyQuery, WhyServer(planner, feeds, leadership, kube).answer)
    statuses = Statuses(planner, feeds, kube)
    service.start(*feeds.tasks, *statuses.tasks, *Upkeep(planner, feeds, leadership, statuses, evictor).tasks)
    service.start(extender.run, evictor.run, recorder.run, collect_garbage)
    service.start(
        partial(keep_streams, bus, replicas=settings.stream_replicas, usage_mib=settings.usage_stream_mib)
    )
    service.start(QuotaUse(planner.cache, feeds, leadership, kube, recorder).run)
    service.start(*Signals(planner, feeds, leadership, kube, settings).tasks)
    resizes = Resizes(planner, feeds, leadership, kube, bus, recorder)
    bus.serve(subjects.GROWTH, Growth, resizes.answer_growth)
    service.start(resizes.run)
    for_volcano = "volcano" not in settings.foreign_schedulers
    service.start(binder.run, *BatchStatuses(cache, feeds, leadership, kube, for_volcano=for_volcano).tasks)
    # Not the bus: while that is down, pods must still be told so.
    service.ready_when(feeds.catch_up)
    service.ready_when(extender.check)


if __name__ == "__main__":
    run_service("scheduler", SchedulerSettings, setup)
