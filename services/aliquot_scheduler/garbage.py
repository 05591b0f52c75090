"""Collecting garbage seldom: the cache is large, and a collection stalls every answer."""

import asyncio
import gc
import time

_SHORTEST_PAUSE_SECONDS = 60
_PART_OF_THE_TIME = 1 / 5000


async def collect_garbage() -> None:
    """By the clock, since lost connections are cycles of few objects with large buffers."""
    gc.set_threshold(50_000, 20, 100)
    gc.freeze()
    took = 0.0
    while True:
        await asyncio.sleep(max(_SHORTEST_PAUSE_SECONDS, took / _PART_OF_THE_TIME))
        began = time.thread_time()
        gc.collect()
        took = time.thread_time() - began
