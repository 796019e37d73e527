"""Reading rows from arrays, frames, files and databases, in batches.

`shard` is all that the rest of dkde needs, and `opening` makes one. See "One row" in the design.
"""
