"""The methods of `Federation` for the models that the coordinator stores."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

from google.protobuf.empty_pb2 import Empty

from dkde.client.base import Client, sendable
from dkde.common.models import file
from dkde.common.models.metadata import ModelMetadata
from dkde.common.models.requests import (
    Listing,
    ModelColumns,
)
from dkde.common.protocol import wire
from dkde.proto.coordinator_pb2 import ModelName

if TYPE_CHECKING:
    from dkde.model import Model

_logger = logging.getLogger("dkde")


class StoredModels(Client):
    """Listing, downloading and removing models."""

    def model(self, name: str) -> "Model":
        """Download a stored model.

        Parameters
        ----------
        name : str
            The model's name at the coordinator, or `NAME@VERSION`.

        Returns
        -------
        Model

        Examples
        --------
        >>> fed.model("heart").classes
        ['healthy', 'sick']
        """
        return open_model(self.download(name), f"model {name}")

    def download(self, name: str) -> bytes:
        """Download the file of a stored model, without opening it.

        Parameters
        ----------
        name : str
            The model's name at the coordinator, or `NAME@VERSION`.

        Returns
        -------
        bytes
            The contents of a `.dkde` file.

        Examples
        --------
        >>> with open("copy.dkde", "wb") as copy:
        ...     size = copy.write(fed.download("heart"))
        >>> dkde.load("copy.dkde").n
        1000
        """
        return self._fetch("GetModel", ModelName(name=sendable(name)))

    def record(self, name: str) -> ModelMetadata:
        """Fetch the description of a stored model, without its density.

        Parameters
        ----------
        name : str
            The model's name at the coordinator, or `NAME@VERSION`.

        Returns
        -------
        ModelMetadata
            Its options, bandwidth and report, its `owner` and its `model_version`.

        Examples
        --------
        >>> fed.record("heart").report.rows
        1000
        """
        content = self._fetch("GetRecord", ModelName(name=sendable(name)))
        metadata = wire.decode(ModelMetadata, content)
        columns = ModelColumns(metadata.columns, metadata.kinds)
        self._columns[name] = columns, wire.encode(columns)
        return metadata

    def models(self) -> dict[str, ModelMetadata]:
        """List the stored models. One that cannot be read is left out, with a warning.

        Returns
        -------
        dict
            For each name, what `record` returns.

        Examples
        --------
        >>> list(fed.models())
        ['heart']
        """
        return dict(self._listing("ListModels", Empty()))

    def versions(self, name: str) -> dict[int, ModelMetadata]:
        """List the versions of a stored model that the coordinator has kept, the current one last.

        One that cannot be read is left out, with a warning.

        Parameters
        ----------
        name : str
            The model's name at the coordinator.

        Returns
        -------
        dict
            For each version's number, what `record` returns.

        Examples
        --------
        >>> first = fed.fit("age", name="trial")
        >>> second = fed.fit("chol", name="trial", replace=True)
        >>> list(fed.versions("trial"))
        [1, 2]
        >>> fed.model("trial@1").columns
        ['age']
        >>> fed.remove("trial")
        """
        records = self._listing("ListVersions", ModelName(name=sendable(name)))
        numbered = {int(key.rpartition("@")[2]): record for key, record in records.items()}
        return dict(sorted(numbered.items()))

    def remove(self, name: str) -> None:
        """Delete a stored model with all its versions, or one earlier version.

        Only its owner or the coordinator's operator may.

        Parameters
        ----------
        name : str
            The model's name at the coordinator, or `NAME@VERSION`.

        Examples
        --------
        >>> draft = fed.fit("age", name="draft")
        >>> fed.remove("draft")
        >>> "draft" in fed.models()
        False
        """
        self._call(lambda stub: stub.RemoveModel(ModelName(name=sendable(name))))

    def _listing(self, method: str, request: object) -> Mapping[str, ModelMetadata]:
        listing = wire.decode(Listing, self._fetch(method, request))
        for problem in listing.problems.values():
            _logger.warning("%s", problem)
        return listing.records


def open_model(content: bytes, source: str) -> "Model":
    """The model in a file's contents. `source` names it in errors."""
    from dkde.model import Model

    return Model(file.loads(content, source))
