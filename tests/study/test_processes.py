"""Real processes that are interrupted, killed, short of disk, in each other's way, or on Dask."""

import os
import resource
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

import tiny
from driving import PLUGIN, finish, predictions, saved_images, start

# A file in the folder FAULTS acts once, in whichever process takes a gradient after the run has
# saved as many images as the file's name says.
FAULTY = """

import os, signal, time
from pathlib import Path

class Faulty(Matcher):
    def forward(self, images):
        faults = Path(os.environ["FAULTS"])
        for fault in faults.glob("*.*") if images.requires_grad else ():
            if len(list(Path(os.environ["OUT"]).glob("images/**/*.png"))) < int(fault.stem):
                continue
            try:
                fault.unlink()
            except FileNotFoundError:
                continue
            if fault.suffix != ".WAIT":
                os.kill(os.getpid(), getattr(signal, fault.suffix[1:]))
                time.sleep(2)
                continue
            (faults / "waiting").touch()
            while (faults / "waiting").exists():
                time.sleep(0.05)
        # Its draws must not depend on the process, or on the work that went before.
        return super().forward(images.roll(np.random.randint(2), 3))

faulty = Faulty(1)
"""


class World:
    def __init__(self, folder):
        self.folder = folder
        self.photos = tiny.save_class_folders(folder / "photos", 24)
        self.train = tiny.save_class_folders(folder / "train", 30, seed=1)
        self.plugin = folder / "models.py"
        self.plugin.write_text(Path(PLUGIN).read_text() + FAULTY)
        self.faults = folder / "faults"
        self.faults.mkdir()
        assert finish(self.start(folder / "unbroken")).returncode == 0

    def start(self, out, *more, fault=None, at=0, **options):
        if fault:
            for leftover in self.faults.iterdir():
                leftover.unlink()
            (self.faults / f"{at}.{fault}").touch()
        return start(
            *("run", "--data", self.photos, "--train", self.train, "--allow-chance"),
            *("--surrogate", f"{self.plugin}:faulty", "--target", f"{self.plugin}:second"),
            *("--target", "hog-knn:cell=4", "--defence", "jpeg", "--control", "shuffled"),
            *("--attack", "ft-dim", "--eps", "8/255", "--shard", 4, "--chunk", 4),
            *("--out", out, *more),
            env={"FAULTS": str(self.faults), "OUT": str(out), "OMP_NUM_THREADS": "1"},
            **options,
        )

    def assert_unbroken(self, process, out):
        ended = finish(process)
        assert ended.returncode == 0, ended.stderr
        assert not list(self.faults.glob("*.SIG*"))
        assert predictions(out).equals(predictions(self.folder / "unbroken"))
        assert saved_images(out) == saved_images(self.folder / "unbroken")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPILLOVER_CACHE", str(tmp_path_factory.mktemp("cache")))
        return World(tmp_path_factory.mktemp("world"))


def test_a_run_survives_ctrl_c_kill_and_a_full_disk_in_turn(world, tmp_path):
    out = tmp_path / "run"
    # A shell's background job inherits an ignored SIGINT.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    interrupted = finish(world.start(out, fault="SIGINT", at=8, preexec_fn=listen))
    assert interrupted.returncode == 130
    assert "run the same command" in interrupted.stderr
    assert "Traceback" not in interrupted.stderr
    kept = len(saved_images(out))
    assert 0 < kept < 24

    assert finish(world.start(out, fault="SIGKILL", at=kept + 4)).returncode == -signal.SIGKILL
    assert kept < len(saved_images(out)) < 24

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    full = finish(world.start(out, preexec_fn=limit_file_size))
    assert full.returncode == 2
    assert "free space" in full.stderr
    assert "Traceback" not in full.stderr
    world.assert_unbroken(world.start(out), out)


def test_a_second_process_is_turned_away(world, tmp_path):
    out, waiting = tmp_path / "run", world.faults / "waiting"
    first = world.start(out, fault="WAIT", at=12)
    while not waiting.exists() and first.poll() is None:
        time.sleep(0.05)
    second = finish(world.start(out))
    waiting.unlink()
    assert second.returncode == 2
    assert "Another process is running" in second.stderr
    world.assert_unbroken(first, out)


def test_local_workers_agree_with_one_process_though_one_is_killed(world, tmp_path):
    out = tmp_path / "run"
    world.assert_unbroken(world.start(out, "--workers", 2, fault="SIGKILL", at=12), out)


def test_an_existing_cluster_can_be_joined(world, tmp_path):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        env={"FAULTS": str(world.faults)},
    ) as cluster:
        out = tmp_path / "run"
        world.assert_unbroken(world.start(out, "--scheduler", cluster.scheduler_address), out)


def test_workers_get_the_parts_and_defences_of_the_users_files(run, tmp_path):
    pytest.importorskip("distributed")
    (file := tmp_path / "mine.py").write_text(OWN)
    own = {"attacks": [f"{file}:Same+through"], "defences": [f"{file}:darker"]}
    here, there = run("here", **own), run("there", workers=1, **own)
    assert predictions(here.folder.path).equals(predictions(there.folder.path))


OWN = """
from spillover.attacks.parts import View

class Same(View):
    def __call__(self, images, rows):
        return images

def darker(pixels):
    return pixels // 2
"""

SCRIPT = """
import os
gpu_on_import = os.environ["CUDA_VISIBLE_DEVICES"]

if __name__ == "__main__":
    import distributed
    from spillover.study.units.cluster import local_cluster

    def look():
        import sys
        return sys.modules["__mp_main__"].gpu_on_import

    before = dict(os.environ)
    with local_cluster(2, None) as address, distributed.Client(address) as client:
        client.restart_workers(list(client.nthreads())[:1])
        print(sorted(client.run(look).values()), dict(os.environ) == before)
"""


def test_a_worker_has_its_gpu_before_it_imports_the_users_script(tmp_path):
    pytest.importorskip("distributed")
    (script := tmp_path / "script.py").write_text(SCRIPT)
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "5,7"}
    printed = subprocess.check_output([sys.executable, script], env=env, text=True, timeout=600)
    assert printed == "['5', '7'] True\n"
