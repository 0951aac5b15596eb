"""The `gdncheck` command of a pip install. It tells the program where this Python and its torch are."""

import importlib.util
import os
import shutil
import signal
import sys
import sysconfig
from pathlib import Path


def main() -> None:
    torch = importlib.util.find_spec("torch")  # found, not imported, which would take seconds
    usual = Path(sysconfig.get_path("platlib"), "torch")  # the program says so if it is not there
    os.environ["GDNCHECK_TORCH"] = str(Path(torch.origin).parent if torch and torch.origin else usual)
    os.environ["GDNCHECK_PYTHON"] = sys.executable
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    name = "gdncheck" if shutil.which("gdncheck") == sys.argv[0] else sys.argv[0]  # for replay commands
    os.execv(Path(__file__).parent / "bin" / "gdncheck", [name, *sys.argv[1:]])
