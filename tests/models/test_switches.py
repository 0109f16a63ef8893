"""Torch's settings for the whole process: set aside during a call, and then as they were."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import backends

import spillover as sp
import tiny
from driving import as_floats
from spillover.models.runtime import exactness
from spillover.models.runtime.chunks import Chunker
from spillover.models.runtime.devices import own_modes
from spillover.support.randomness import private_global_state

pytestmark = pytest.mark.filterwarnings("ignore:Please use the new API")

ON_CUDA = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
ON_CPU = [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
PARENTS = [backends, backends.cudnn]
TF32_EVERYWHERE = partial(setattr, backends, "fp32_precision", "tf32")
CHOICES = [
    *(
        partial(setattr, switch, "fp32_precision", value)
        for switch in PARENTS + ON_CUDA + ON_CPU
        for value in ("tf32", "ieee", "none")
    ),
    *(partial(setattr, switch, "fp32_precision", "bf16") for switch in [backends, *ON_CPU]),
    *(partial(torch.set_float32_matmul_precision, each) for each in ("highest", "high", "medium")),
    *(
        partial(setattr, switch, "allow_tf32", value)
        for switch in (backends.cudnn, backends.cuda.matmul)
        for value in (True, False)
    ),
    partial(backends.mkldnn.set_flags, _fp32_precision="bf16"),
    partial(setattr, backends.cudnn, "benchmark", True),
]


def choose(choices):
    torch.set_float32_matmul_precision("highest")
    backends.mkldnn.set_flags(_fp32_precision="none")
    for switch in PARENTS + ON_CUDA + ON_CPU:
        switch.fp32_precision = "none"
    backends.cudnn.allow_tf32, backends.cudnn.benchmark = True, False
    for choice in choices:
        choice()


@pytest.fixture(autouse=True, scope="module")
def defaults_afterwards():
    yield
    choose([])


def older_switches():
    found = {}
    for name, read in {
        "cudnn": lambda: backends.cudnn.allow_tf32,
        "cublas": lambda: backends.cuda.matmul.allow_tf32,
        "matmul": torch.get_float32_matmul_precision,
    }.items():
        with suppress(RuntimeError):
            found[name] = read()
    return found


def readings():
    precisions = [switch.fp32_precision for switch in PARENTS + ON_CUDA + ON_CPU]
    return precisions, older_switches(), backends.cudnn.benchmark, backends.cudnn.deterministic


def assert_exact(device):
    for switch in ON_CPU + ON_CUDA if device == "cuda" else ON_CPU:
        assert switch.fp32_precision in ("ieee", "none")
    if device == "cuda":
        assert (backends.cudnn.benchmark, backends.cudnn.deterministic) == (False, True)


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(CHOICES), max_size=4),
    st.lists(st.sampled_from(["cpu", "cuda"]), min_size=2, max_size=2),
    st.lists(st.sampled_from(CHOICES), max_size=2),
)
@example([TF32_EVERYWHERE], ["cuda", "cpu"], [])
def test_any_mix_is_set_aside_for_overlapping_calls_and_comes_back(choices, devices, later):
    choose(choices + later)
    expected = readings()
    choose(choices)
    before = readings()
    first, second = (ExitStack() for _ in devices)
    with ThreadPoolExecutor(1) as other:
        first.enter_context(own_modes(torch.device(devices[0])))
        assert_exact(devices[0])
        other.submit(second.enter_context, own_modes(torch.device(devices[1]))).result()
        first.close()
        assert_exact(devices[1])
        other.submit(second.close).result()
    assert readings() == before
    # What followed its parent still does, and what did not still does not.
    for choice in later:
        choice()
    assert readings() == expected


@pytest.mark.parametrize("choices", [[], [TF32_EVERYWHERE]])
def test_a_models_own_code_can_read_the_older_switches_on_a_gpu(choices):
    choose(choices)
    with own_modes(torch.device("cuda")):
        assert older_switches() == {"cudnn": False, "cublas": False, "matmul": "highest"}


@pytest.mark.parametrize("precision", ["tf32", "bf16", "ieee"])
def test_crafting_and_studies_work_after_the_newer_switch(precision, run):
    pixels, labels = tiny.make_images(6)
    craft = partial(sp.craft, tiny.first, as_floats(pixels), labels, device="cpu")
    choose([])
    expected = craft()
    backends.fp32_precision = precision
    before = readings()
    assert torch.equal(craft(), expected)
    assert len(run().table)
    assert readings() == before


def test_a_thread_that_starts_while_lanes_work_gets_the_usual_thread_count():
    def in_a_new_thread():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(torch.get_num_threads).result()

    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        counts = Chunker(1, lanes=True).map(lambda _rows: torch.get_num_threads(), 4)
        assert [(own, in_a_new_thread()) for own in counts] == [(1, 2)] * 4
    finally:
        torch.set_num_threads(threads)


@settings(max_examples=300)
@given(st.lists(st.sampled_from(CHOICES), max_size=4), st.sampled_from(CHOICES))
def test_tf32_lasts_for_its_block_alone(choices, later):
    choose([*choices, later])
    expected = readings()
    choose(choices)
    with own_modes(torch.device("cuda")), pytest.MonkeyPatch.context() as patch:
        patch.setattr(exactness, "holds_the_globals", lambda: True)
        exact = readings()[0]
        with exactness.tf32_on_cuda():
            assert [switch.fp32_precision for switch in ON_CUDA] == ["tf32"] * 3
        assert readings()[0] == exact
    later()
    assert readings() == expected


def test_tf32_stays_off_beside_the_callers_threads():
    def within_a_call():
        with own_modes(torch.device("cuda")), private_global_state(), exactness.tf32_on_cuda():
            assert_exact("cuda")

    choose([])
    with ThreadPoolExecutor(1) as other:
        other.submit(within_a_call).result()
