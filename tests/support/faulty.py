"""The command line, with a fault that a test arms by writing to the file in $FAULT.

The file holds a moment and a signal, such as "round2 SIGKILL". The process then sends itself that
signal at that moment, once.
"""

import os
import signal
from pathlib import Path

from dkde.cli.main import main
from dkde.common.automatic.aggregators import SurveyColumns
from dkde.common.protocol.messages import ALL, Summarise
from dkde.site_node.release_rows import ReleaseRows


def reach(moment):
    fault = Path(os.environ["FAULT"])
    if fault.exists() and (armed := fault.read_text().split())[0] == moment:
        fault.unlink()
        signal.raise_signal(signal.Signals[armed[1]])


def ask(node, request, cancellation, real=ReleaseRows.ask):
    if isinstance(question := request.question, Summarise):
        is_first = isinstance(question.aggregators.get(ALL), SurveyColumns)
        reach("round1" if is_first else "round2")
    return real(node, request, cancellation)


def replace(draft, path, real=Path.replace):
    if Path(path).parent.name == "models":
        reach("saving")
    return real(draft, path)


if __name__ == "__main__":
    ReleaseRows.ask, Path.replace = ask, replace
    main()
