"""The one switch for the kernels that Spillover brings, as opposed to torch's."""

import os


def own_kernels() -> bool:
    return os.environ.get("SPILLOVER_KERNELS") != "0"
