"""Chores that a server repeats for as long as it runs."""

import threading
from collections.abc import Callable

from dkde.common.rpc.faults import public_error


def repeat(chore: Callable[[], None], seconds: float, stopped: threading.Event) -> None:
    """Do `chore` on a thread, at once and then after each pause, until `stopped` is set."""

    def run() -> None:
        while True:
            try:
                chore()
            except Exception as error:
                public_error(error)  # which logs it
            if stopped.wait(seconds):
                return

    threading.Thread(target=run, name="dkde-chore", daemon=True).start()
