"""The cap, by every path and every way of reaching it, checked against the driver's own count."""

import random
import sys
import time

import pytest

from aliquot_lab.driver import CardSpec
from tests.support.limited import MIB, OUT_OF_MEMORY
from tests.support.limiter_stress import WAYS
from tests.support.simulated_gpu import CONTEXT_MIB

MANAGED = ("managed", "managed_pool", "managed_default_pool")


@pytest.mark.parametrize("way", WAYS)
def test_every_family_is_charged_refused_and_refunded(rig, way):
    container = rig.container(1024)
    tenant = container.tenant(way)
    families = tenant.ask("families").split()
    assert len(families) == 20
    for family in families:
        assert tenant.take(family, 2048) == OUT_OF_MEMORY, family
        assert container.charged_mib() == rig.used_mib() == CONTEXT_MIB, family
        assert tenant.take(family, 512) == 0, family
        assert container.charged_mib() == rig.used_mib() == CONTEXT_MIB + 512, family
        assert tenant.take(family, 512) == OUT_OF_MEMORY, family
        assert tenant.ask("free") == "212"
        tenant.ask("give")
        assert container.charged_mib() == rig.used_mib() == CONTEXT_MIB, family
    assert rig.machine.node.read(0).peak_bytes == container.reading().peak_bytes == (CONTEXT_MIB + 512) * MIB
    assert container.reading().refusals == 2 * len(families)


def test_without_the_limiter_every_family_passes_that_cap(rig):
    tenant = rig.bare_tenant()
    for family in tenant.ask("families").split():
        assert tenant.take(family, 2048) == 0, family
        tenant.ask("give")


def test_the_cap_can_be_filled_to_the_last_page(rig):
    container = rig.container(1024)
    tenant = container.tenant()
    assert [tenant.take("plain", mib) for mib in (726, 724, 2)] == [OUT_OF_MEMORY, 0, OUT_OF_MEMORY]
    reading = container.reading()
    assert (reading.refused_bytes, reading.used_at_refusal_bytes) == (2 * MIB, 1024 * MIB)
    assert tenant.ask("free") == "0"


def test_mapped_memory_stays_charged_after_its_handle_is_released(rig):
    tenant = rig.container(1024).tenant()
    assert [tenant.take("mapped", 512) for _ in range(8)] == [0] + [OUT_OF_MEMORY] * 7


def test_a_survivor_is_still_held_after_two_processes_leave_and_one_joins(rig):
    container = rig.container(1024 + 3 * CONTEXT_MIB)
    first, second, survivor = (container.tenant() for _ in range(3))
    first.process.communicate()
    second.process.communicate()
    assert container.tenant().entered == 0
    assert [survivor.take("plain", 500) for _ in range(10)] == [0, 0] + [OUT_OF_MEMORY] * 8


def test_l2_one_process_at_a_time_and_the_room_is_back_as_soon_as_it_is_killed(rig):
    container = rig.container(4000)
    chance = random.Random(2)
    holder = container.tenant()
    assert holder.take("plain", 3000) == 0
    for _ in range(30):
        waiter = container.tenant()
        assert waiter.take("plain", 3000) == OUT_OF_MEMORY
        holder.ask("give")
        holder.tell("rounds", chance.choice(["plain", "async", "mapped", "graph"]), 3000, 10**9)
        time.sleep(chance.uniform(0, 0.005))
        holder.kill()
        assert waiter.take("plain", 3000) == 0
        holder = waiter
    assert rig.machine.node.read(0).peak_bytes <= 4000 * MIB


# Files close in the order of their numbers, so the ledger's lock goes long before the card's memory.
SLOW_TO_END = """
import os, resource
from ctypes import *
cuda, context = CDLL("libcuda.so.1"), c_void_p()
most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 20_000)
resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
os.close([os.dup(0) for _ in range(most - 100)][0])
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(byref(context), 0), cuda.cuCtxSetCurrent(context)
print(cuda.cuMemAlloc_v2(byref(c_uint64()), c_size_t(1000 << 20)), flush=True)
input()
"""


def test_a_killed_process_keeps_its_room_until_the_driver_has_let_it_go(rig):
    container = rig.container(2000)
    waiter = container.tenant()
    for _ in range(15):
        holder = container.python("-c", SLOW_TO_END)
        assert holder.stdout.readline() == "0\n"
        holder.kill()
        # Nobody has waited for it yet, and a zombie holds nothing.
        assert any(waiter.take("plain", 1000) == 0 for _ in range(1_000_000))
        waiter.ask("give")
        holder.wait()
    assert rig.machine.node.read(0).peak_bytes <= 2000 * MIB


def test_l3_use_returns_to_its_baseline_on_the_right_card(rig):
    container = rig.container(1024, cards=(0, 1))
    tenant = container.tenant(CUDA_VISIBLE_DEVICES="1")
    for family in tenant.ask("families").split():
        tenant.ask("rounds", family, 400, 10_000)
        assert [container.charged_mib(card) for card in (0, 1)] == [0, CONTEXT_MIB], family
        assert [rig.used_mib(card) for card in (0, 1)] == [0, CONTEXT_MIB], family
    assert container.reading(0).peak_bytes == 0


def test_l4_a_cap_below_one_context_gives_out_of_memory_and_one_line(rig):
    done = rig.container(200).run(rig.program, "resolver")
    assert done.stdout == f"{OUT_OF_MEMORY}\n"
    [line] = done.stderr.splitlines()
    assert "context needs about 300 MiB" in line and "cap is 200 MiB" in line
    assert rig.machine.node.read(0).peak_bytes == 0


def test_containers_on_one_card_have_caps_of_their_own(rig):
    first, second = rig.container(1000).tenant(), rig.container(2000).tenant()
    assert (first.take("plain", 700), second.take("plain", 1700)) == (0, 0)
    assert first.take("plain", 2) == second.take("plain", 2) == OUT_OF_MEMORY


def test_the_cards_own_refusal_is_passed_on_and_costs_nothing(rig):
    assert rig.bare_tenant().take("plain", 3000) == 0
    container = rig.container(2000)
    tenant = container.tenant()
    for family in set(tenant.ask("families").split()) - set(MANAGED):
        assert tenant.take(family, 1024) == OUT_OF_MEMORY, family
        assert container.charged_mib() == CONTEXT_MIB, family
    assert tenant.ask("free") == str(4096 - 3000 - 2 * CONTEXT_MIB)
    assert container.reading().refusals == 0


@pytest.mark.parametrize("family", MANAGED)
def test_managed_memory_may_pass_the_card_only_where_the_whole_card_is_granted(rig, family):
    whole = rig.container(4096, cores=100)
    tenant = whole.tenant()
    assert (tenant.take(family, 8192), tenant.take("plain", 3000)) == (0, 0)
    assert whole.charged_mib() == CONTEXT_MIB + 3000
    tenant.kill()
    for mib, cores in ((2048, 100), (4096, 50)):
        assert rig.container(mib, cores=cores).tenant().take(family, 8192) == OUT_OF_MEMORY


@pytest.mark.parametrize("family", MANAGED)
def test_the_node_does_not_refund_managed_memory_which_nvml_leaves_out(rig, family):
    container = rig.container(2048)
    assert container.tenant().take(family, 1024) == 0
    rig.govern(now=0)
    rig.govern(now=3)
    assert container.charged_mib() == CONTEXT_MIB + 1024
    assert container.reading().managed_bytes == 1024 * MIB


HALF_EMPTY_PAGES = """
from ctypes import *
cuda, context, blocks = CDLL("libcuda.so.1"), c_void_p(), [c_uint64() for _ in range(400)]
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(byref(context), 0), cuda.cuCtxSetCurrent(context)
assert not any(cuda.cuMemAlloc_v2(byref(each), c_size_t(1 << 20)) for each in blocks)
assert not any(cuda.cuMemFree_v2(each) for each in blocks[::2])
print(cuda.cuMemAlloc_v2(byref(blocks[0]), c_size_t(100 << 20)))
"""


def test_freeing_part_of_each_page_makes_no_room_for_a_large_block(rig):
    done = rig.container(CONTEXT_MIB + 410).run(sys.executable, "-c", HALF_EMPTY_PAGES)
    assert done.stdout == f"{OUT_OF_MEMORY}\n", done.stderr


def test_an_uncapped_grant_is_counted_and_sees_the_whole_card(rig):
    container = rig.container(1024, memory_capped=False)
    assert container.tenant().take("plain", 2048) == 0
    assert container.charged_mib() == CONTEXT_MIB + 2048
    info = container.probe("info")
    assert info["cuda"][0]["total_mib"] == info["nvml"][0]["total_mib"] == 4096


@pytest.mark.parametrize("context_mib", [100, 520])
def test_the_node_corrects_the_charge_for_a_context_and_the_next_is_right_at_once(rig, context_mib):
    rig.machine.fit(CardSpec("another model", 8192, context_mib=context_mib))
    container = rig.container(2000)
    first = container.tenant()
    assert container.charged_mib() == CONTEXT_MIB
    rig.govern(now=0)
    rig.govern(now=3)
    assert container.charged_mib() == context_mib
    second = container.tenant()
    assert container.charged_mib() == 2 * context_mib
    first.kill()
    assert second.take("plain", 2002 - context_mib) == OUT_OF_MEMORY
    assert second.take("plain", 2000 - context_mib) == 0
    assert rig.used_mib() == 2000


# What users of each card have reported that a bare context takes: multiprocessors, their threads, MiB.
REPORTED_CONTEXTS = {
    "RTX 4060 Ti": (34, 1536, 107),  # https://github.com/ggml-org/llama.cpp/pull/23604
    "RTX 3090": (82, 1536, 256),  # https://github.com/invoke-ai/InvokeAI/issues/9413
    "RTX 6000 Ada": (142, 1536, 426),  # https://github.com/unslothai/unsloth-zoo/pull/1053
    "RTX PRO 6000": (188, 1536, 555),  # https://github.com/ggml-org/llama.cpp/pull/23604
}


@pytest.mark.parametrize("model", REPORTED_CONTEXTS)
def test_a_slice_filled_before_the_node_has_measured_anything_is_the_right_size(rig, model):
    processors, threads, mib = REPORTED_CONTEXTS[model]
    size = {"multiprocessors": processors, "threads_per_multiprocessor": threads}
    rig.machine.fit(CardSpec(model, 8192, context_mib=mib, **size))
    tenant = rig.container(2000).tenant()
    assert tenant.take("plain", int(tenant.ask("free")) // 2 * 2) == 0
    assert rig.used_mib() == pytest.approx(2000, abs=10)


def test_without_nvml_the_cap_holds_by_the_estimates(rig):
    rig.machine.node.set_nvml_installed(False)
    tenant = rig.container(1000).tenant()
    assert (tenant.take("plain", 700), tenant.take("plain", 2)) == (0, OUT_OF_MEMORY)
