"""Which files some paths stand for, in which formats, and how much of each is finished."""
