import gc
import subprocess
import sys

import pytest

from spillover.support.process import collector


def test_garbage_is_freed_and_the_collector_is_left_as_it_was():
    script = """
import gc, weakref
from spillover.support.process.collector import old_objects_skipped, quick_imports
class Ring:
    def __init__(self): self.next = self
with quick_imports():
    lasting = [[] for _ in range(60_000)]
earlier = weakref.ref(Ring())
with old_objects_skipped():
    assert earlier() is None and gc.get_freeze_count() > len(lasting)
    newer = weakref.ref(Ring())
    gc.collect()
    assert newer() is None
assert gc.isenabled() and gc.get_freeze_count() < 2000
gc.freeze(), gc.disable()
with quick_imports(), old_objects_skipped():
    pass
assert not gc.isenabled() and gc.get_freeze_count() > len(lasting)
"""
    # In a process of its own, since the tests' is frozen.
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_failed_import_turns_the_collector_on_again():
    with pytest.raises(ImportError), collector.quick_imports():
        raise ImportError
    assert gc.isenabled()
