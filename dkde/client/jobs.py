"""The methods of `Federation` for the work that the coordinator is doing."""

from google.protobuf.empty_pb2 import Empty

from dkde.client.base import Client, sendable
from dkde.common.models.jobs import Job, JobListing
from dkde.common.protocol import wire
from dkde.proto.coordinator_pb2 import JobId


class Jobs(Client):
    """Listing and cancelling fits."""

    def jobs(self) -> list[Job]:
        """List your running fits, descriptions and exact queries. The operator sees everyone's.

        Returns
        -------
        list of Job
            The oldest first.

        Examples
        --------
        >>> fed.jobs()
        []
        """
        return list(wire.decode(JobListing, self._fetch("ListJobs", Empty())).jobs)

    def cancel(self, job: Job | str) -> None:
        """Stop a job. It stores nothing, and whoever waits for it gets a `CancelledError`.

        Parameters
        ----------
        job : Job or str
            One that `jobs` lists, or its `id`.

        Examples
        --------
        >>> for job in fed.jobs():
        ...     fed.cancel(job)
        """
        job_id = job.id if isinstance(job, Job) else sendable(job)
        self._call(lambda stub: stub.CancelJob(JobId(id=job_id)))
