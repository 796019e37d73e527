"""The memory of a masked or private site, which is judged by the question alone.

The bytes that such a site has in use depend on its rows, so a refusal for lack of them would tell
of the rows.
"""

import math
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache

from dkde.common import memory
from dkde.common.errors import Error
from dkde.common.privacy.counts import CountNoisily
from dkde.common.privacy.mask_protocol import Step
from dkde.common.privacy.shared_noise import DrawStep
from dkde.common.privacy.shares import WORD_BYTES, Layout
from dkde.common.protocol.messages import Question

# What the site is taken to hold before any question: its libraries, and a batch of rows.
_BASE_BYTES = 300_000_000
# The sums, the share, its masks, and the copies that protobuf makes.
_SHARE_COPIES = 8
# The noise is drawn into a list of Python's integers.
_BYTES_A_NOISY_NODE = 160


def admitted(question: Question) -> AbstractContextManager[None]:
    """Hold the memory for an answer. Raises `LimitError` if the question can never fit."""
    if memory.limit is None or memory.limit.refuses:
        return nullcontext()
    return _account(memory.limit).reserved(_bytes_for(question), "answer")


@cache
def _account(limit: memory.Limit) -> memory.Limit:
    return memory.Limit(limit.size, limit.owner, lambda: min(_BASE_BYTES, limit.usable))


def _bytes_for(question: Question) -> int:
    if isinstance(question, DrawStep):
        question = question.run.draw.question
    # The level has its own words for a question that it does not take.
    with suppress(Error):
        if isinstance(question, Step):
            return _SHARE_COPIES * WORD_BYTES * Layout.of(question.run.question).words
        if isinstance(question, CountNoisily):
            return _BYTES_A_NOISY_NODE * math.prod(question.shape)
    return 0
