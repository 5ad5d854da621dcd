"""Has the capera_jax on the path carry out a list of command lines, which stdin gives as JSON.

It uses only what every release has, since it runs on old commits.
"""

import json
import shutil
import signal
import sys

from capera_jax.main import main


class TerminateAtValidation:
    """Stands for stderr, and sends SIGTERM when the first validation is logged."""

    def write(self, text):
        if "val CIDEr-D" in text:
            signal.raise_signal(signal.SIGTERM)
        return sys.__stderr__.write(text)

    def __getattr__(self, name):
        return getattr(sys.__stderr__, name)


def terminated(*arguments):
    sys.stderr = TerminateAtValidation()
    assert main(arguments) == 143
    sys.stderr = sys.__stderr__


def completed(*arguments):
    assert main(arguments) == 0


if __name__ == "__main__":
    actions = {"terminated": terminated, "completed": completed}
    actions |= {"copied": shutil.copytree, "moved": shutil.move}
    for action, *arguments in json.load(sys.stdin):
        actions[action](*arguments)
