"""glibc's malloc, in a process that has done nothing else."""

import os
import platform
import subprocess
import sys

import pytest

from spillover.models.runtime import allocator

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")

SCRIPT = """
import resource, runpy, sys, threading
keeping_freed_memory = runpy.run_path(sys.argv[1])["keeping_freed_memory"]

def pages_faulted(count, size):
    for _ in range(2):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        blocks = [b"x" * size for _ in range(count)]
        del blocks
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

def measure():
    with keeping_freed_memory():
        print(pages_faulted(20, 2**23))
    print(pages_faulted(1, 2**20))

measure()
threading.Thread(target=measure).start()
"""


def faults(**env):
    command = [sys.executable, "-c", SCRIPT, allocator.__file__]
    usual = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    return list(map(int, subprocess.check_output(command, env=usual | env).split()))


def test_freed_memory_is_reused_in_any_thread():
    assert [count < 20 for count in faults()[::2]] == [True, True]


def test_the_callers_own_options_still_hold_afterwards():
    # Every block of 1 MiB must then come straight from the system.
    pages = 2**20 // os.sysconf("SC_PAGESIZE")
    assert [count >= pages for count in faults(MALLOC_MMAP_THRESHOLD_="65536")[1::2]] == [True] * 2
