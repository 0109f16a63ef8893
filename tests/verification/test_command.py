import os
import subprocess
import sys

import pytest

# Runs the command, then says whether it needed torch.
MAIN = """
import atexit, sys
atexit.register(lambda: print("torch imported:", "torch" in sys.modules))
from spillover.cli.app import main
main()
"""


@pytest.fixture
def command(tmp_path):
    def run(*options, encoding="utf-8"):
        arguments = ["verify", "--clean", "clean", "--adversarial", "adv", *options]
        return subprocess.run(
            [sys.executable, "-c", MAIN, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONIOENCODING": encoding},
            capture_output=True,
            encoding=encoding,
        )

    return run


def test_exit_status_and_no_torch(command, save, pixels):
    for number in range(12):
        save(f"clean/[red]{number:02}.png", pixels)
        save(f"adv/[red]{number:02}.png", pixels - 17)

    passed = command("--eps", "17/255", encoding="ascii")
    assert passed.returncode == 0
    assert "PASSED: 12 images" in passed.stdout
    assert "torch imported: False" in passed.stdout

    failed = command("--eps", "16/255")
    assert failed.returncode == 1
    for text in ["truncation", "[red]09.png: changes of -17", "and 2 more", "FAILED: 12 of 12"]:
        assert text in failed.stdout
    assert "[red]11.png" in command("--eps", "16/255", "--all").stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--eps", "16"], "Write 16/255"),
        (["--eps", "16/255"], "There are no images in"),
        (["--eps", "16/255", "--size", "8"], "Add a --target"),
    ],
)
def test_bad_input(command, save, pixels, tmp_path, options, message):
    save("clean/a.png", pixels)
    (tmp_path / "adv").mkdir()
    refused = command(*options)
    assert refused.returncode == 2
    assert message in refused.stderr
    assert "Traceback" not in refused.stderr
