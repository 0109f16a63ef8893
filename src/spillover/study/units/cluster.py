"""A Dask cluster on this machine. Importing it needs the `dask` extra."""

import asyncio
import logging
import os
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import distributed
import torch

_LOOPBACK = "127.0.0.1"
# Dask sets one, by its version, as it starts a worker, which then gets a title in `ps`.
_TITLE_MARKS = ("DASK_PARENT", "__DASK_PARENT_PID")
_POLL_SECONDS = 0.002
_spawning = threading.Lock()


@contextmanager
def local_cluster(workers: int, device: str | None) -> Iterator[str]:
    """Workers on the loopback interface, each with its share of the cores and a GPU in turn."""
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    gpus = gpus if any(gpus) else [str(index) for index in range(torch.cuda.device_count())]
    threads = os.environ.get("OMP_NUM_THREADS", max(torch.get_num_threads() // workers, 1))
    private = {"host": _LOOPBACK, "dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}

    def worker(index: int) -> dict[str, Any]:
        env = {"OMP_NUM_THREADS": str(threads)}
        if gpus and device in (None, "auto", "cuda"):
            env["CUDA_VISIBLE_DEVICES"] = gpus[index % len(gpus)]
        options = {
            "nthreads": 1,
            "memory_limit": 0,
            "env": env,
            "silence_logs": logging.ERROR,
            **private,
        }
        return {"cls": _Nanny, "options": options}

    with distributed.SpecCluster(
        workers={index: worker(index) for index in range(workers)},
        scheduler={"cls": distributed.Scheduler, "options": {"port": 0, **private}},
        silence_logs="error",
    ) as cluster:
        yield cluster.scheduler_address


class _Nanny(distributed.Nanny):
    """Starts its worker with `env` in place, the first time and after a crash.

    Dask's own sets it only once the child has imported the user's script, which may start a GPU.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # Dask would leave these in this process's environment. They ask for one thread, and for a
        # malloc setting that slows tensors down.
        for name in self.pre_spawn_env.keys() - {"PYTHONHASHSEED", *options["env"]}:
            del self.env[name]
        self.pre_spawn_env = {}

    async def instantiate(self) -> Any:
        async with _inherited(self.env):
            starting = asyncio.ensure_future(super().instantiate())
            while self.pid is None and not starting.done():
                await asyncio.sleep(_POLL_SECONDS)
        return await starting


@asynccontextmanager
async def _inherited(variables: Mapping[str, str]) -> AsyncIterator[None]:
    """`multiprocessing` can give a child only this process's environment, so they take turns."""
    while not _spawning.acquire(blocking=False):
        await asyncio.sleep(_POLL_SECONDS)
    names = {*variables, *_TITLE_MARKS}
    earlier = {name: os.environ[name] for name in names if name in os.environ}
    try:
        os.environ.update(variables)
        yield
    finally:
        for name in names - earlier.keys():
            os.environ.pop(name, None)
        os.environ.update(earlier)
        _spawning.release()
