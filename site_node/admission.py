"""Which requests a site works on at one time, as judged by their questions alone.

The bytes that a masked or private site has in use depend on its rows, so a refusal for lack of them
would tell of the rows. These fixed figures are all that such a site refuses by.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

from dkde.common import memory
from dkde.common.errors import Error
from dkde.common.privacy.counts import CountNoisily
from dkde.common.privacy.mask_protocol import Step
from dkde.common.privacy.shared_noise import DrawStep
from dkde.common.privacy.shares import WORD_BYTES, Layout
from dkde.common.protocol.messages import Question
from dkde.common.protocol.status import Describe

# What the site is taken to hold before any question: its libraries, and a batch of rows.
_BASE_BYTES = 300_000_000
# What a request holds between its batches: a reader's buffers, the next batches, its summaries.
_READING_BYTES = 300_000_000
# The sums, the share, its masks, and the copies that protobuf makes.
_SHARE_COPIES = 8
# The noise is drawn into a list of Python's integers.
_BYTES_A_NOISY_NODE = 160


@contextmanager
def admitted(question: Question) -> Iterator[None]:
    """Wait for a turn. Raises `LimitError` if a masked or private answer can never fit."""
    with ExitStack() as held:
        if memory.limit and not isinstance(question, Describe):
            account = _account(memory.limit)
            if not memory.limit.refuses and (size := _bytes_for(question)):
                held.enter_context(account.reserved(size, "answer"))
            held.enter_context(account.reserved(_READING_BYTES, None))
        yield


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
