"""What `dkde jobs` shows of the coordinator's work."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    """A fit, a description or an exact query that the coordinator is working on.

    Attributes
    ----------
    id : str
        What `Federation.cancel` takes.
    analyst : str
        Who asked for it.
    kind : str
        `fit`, `describe` or `exact`.
    model : str or None
        The name of the model that a fit is to store, or that a query asks about.
    columns : tuple of str
        The columns that it reads.
    seconds : float
        How long ago it was asked for.
    stage : str
        `waiting`, `running`, `cancelling`, or the latest line of its progress.

    Examples
    --------
    >>> slow = [job.id for job in fed.jobs() if job.seconds > 600]
    """

    id: str
    analyst: str
    kind: str
    model: str | None
    columns: tuple[str, ...]
    seconds: float
    stage: str


@dataclass(frozen=True)
class JobListing:
    """Some jobs, the oldest first."""

    jobs: tuple[Job, ...]
