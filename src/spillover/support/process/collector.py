"""Keeping the garbage collector from walking the libraries' millions of lasting objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# Python 3.12 freezes a few hundred of its own. More than this is someone's choice.
_FEW_FROZEN = 2000
_MANY_NEW = 50_000


@contextmanager
def old_objects_skipped() -> Iterator[None]:
    """Collections in the block, such as those that free each model, look only at newer objects."""
    if ours := gc.get_freeze_count() < _FEW_FROZEN:
        # Or garbage would pile up in a loop of such blocks.
        gc.collect()
        gc.freeze()
    try:
        yield
    finally:
        if ours:
            gc.unfreeze()


@contextmanager
def quick_imports() -> Iterator[None]:
    """For a block that imports libraries. Nothing is collected until it ends."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > _MANY_NEW and gc.get_freeze_count() < _FEW_FROZEN:
            # Thawed objects join the oldest generation, which spares them two collections.
            gc.freeze()
            gc.unfreeze()
        gc.enable()
