"""A client of a coordinator. Its queries load none of the numerical libraries."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dkde.client.base import drain, sendable
from dkde.client.jobs import Jobs
from dkde.client.stored import StoredModels, open_model
from dkde.common.arrays import Floats
from dkde.common.columns import column_key
from dkde.common.declarations import names
from dkde.common.errors import BusyError, DataError, Error, OptionError, UnreachableError, expect
from dkde.common.labels import class_key
from dkde.common.models.metadata import ModelMetadata
from dkde.common.models.options import FitOptions, takes_describe_options, takes_fit_options
from dkde.common.models.requests import (
    STATUS_TIMEOUT,
    USUAL_PROBABILITIES,
    DescribeRequest,
    FitRequest,
    ModelColumns,
    StatusRequest,
)
from dkde.common.models.statistics import Statistics
from dkde.common.protocol import wire
from dkde.common.protocol.messages import DEFAULT_TIMEOUT
from dkde.common.protocol.selection import row_columns
from dkde.common.protocol.status import Status
from dkde.common.rpc.address import Address
from dkde.common.rpc.chunks import Progress, split
from dkde.common.rpc.endpoint import Endpoint
from dkde.common.rpc.identity import COORDINATOR, choose_tls
from dkde.description import Description
from dkde.points import as_points
from dkde.proto.coordinator_pb2 import Query, Values
from dkde.verification import POINTS, Verification, verify

if TYPE_CHECKING:
    from dkde.model import Model

_logger = logging.getLogger("dkde")
# How often a query starts again because a refit has changed the model's columns.
_ATTEMPTS = 8
# Of points in one message: well below the 4 MiB that gRPC accepts.
_QUERY_BYTES = 2**20
# A model's metadata that is longer than this goes in chunks.
_METADATA_BYTES = 2**21


def connect(
    address: str | None = None, tls: str | os.PathLike[str] | None = None, insecure: bool = False
) -> "Federation":
    """Make a client of a coordinator. Nothing is sent until its first call.

    Parameters
    ----------
    address : str, optional
        The coordinator's `HOST:PORT`. By default, `$DKDE_COORDINATOR`.
    tls : str or path, optional
        The folder of certificates that `dkde certs issue` filled. By default, `$DKDE_TLS`.
    insecure : bool
        Use no encryption and no identity, in place of `tls`. The coordinator must do the same.

    Returns
    -------
    Federation

    Examples
    --------
    >>> with dkde.connect() as client:
    ...     client.status().ready
    True
    """
    if not (address := address or os.environ.get("DKDE_COORDINATOR")):
        raise OptionError("name the coordinator with --coordinator HOST:PORT or $DKDE_COORDINATOR")
    folder = tls if tls or insecure else os.environ.get("DKDE_TLS")
    return Federation(Endpoint(Address.parse(address), COORDINATOR, choose_tls(folder, insecure)))


class Federation(StoredModels, Jobs):
    """A client of a coordinator, and through it of the sites.

    Get one from `connect` or `local`. Threads may share it, and a `with` block closes it.

    Examples
    --------
    >>> fed.fit("age").n
    1000
    """

    def __init__(self, endpoint: Endpoint, not_fitted: Sequence[str] = ()) -> None:
        """`not_fitted` are columns that a fit leaves out unless it names them."""
        super().__init__(endpoint)
        self._not_fitted = not_fitted

    @takes_fit_options
    def fit(
        self,
        columns: str | Iterable[str] | None = None,
        *,
        name: str | None = None,
        replace: bool = False,
        progress: Progress | None = None,
        **options: Any,
    ) -> "Model":
        """Fit a model at the coordinator, and download it.

        Parameters
        ----------
        columns : str or iterable of str, optional
            The axes of the density. By default, those that every site serves, except the `weights`
            and the `label`.
        name : str, optional
            The coordinator stores the model under this name. Without one it keeps nothing.
        replace : bool
            Whether to replace a stored model of that name, which then becomes an earlier version.
            Only its owner or the coordinator's operator may.
        progress : callable, optional
            Called with a line of text as each stage of the fit begins.

        Returns
        -------
        Model

        Examples
        --------
        >>> fed.fit(["age", "chol"], where="age>=60", kernel="biweight").n
        316
        """
        columns = self._common_columns(options) if columns is None else columns
        request = FitRequest(FitOptions.parse(columns, **options), name, replace, download=True)
        return open_model(self.submit(request, progress), "the new model")

    def submit(self, request: FitRequest, progress: Progress | None = None) -> bytes:
        """Send a prepared request for a fit. Most programs call `fit`, which is built on this.

        Parameters
        ----------
        request : FitRequest
            The options, the `name` to store the model under, and whether to `download` it.
        progress : callable, optional
            Called with a line of text as each stage of the fit begins.

        Returns
        -------
        bytes
            The contents of the model's file or, without `download`, its encoded metadata.

        Examples
        --------
        >>> from dkde.common.models.requests import FitRequest
        >>> options = fed.record("heart").options
        >>> reply = fed.submit(FitRequest(options, name="heart", replace=True, download=False))
        """
        return self._fetch("Fit", wire.to_message(request), progress)

    @takes_describe_options
    def describe(
        self,
        columns: str | Iterable[str] | None = None,
        *,
        p: Any = USUAL_PROBABILITIES,
        progress: Progress | None = None,
        **options: Any,
    ) -> Description:
        """Give each column's count, mean, deviation and quantiles, as if the rows were pooled.

        Parameters
        ----------
        columns : str or iterable of str, optional
            Columns of numbers or times. By default, all such that every site serves, except the
            `counts` and the `label`.
        p : float or array_like
            The probabilities of the quantiles.
        progress : callable, optional
            Called with a line of text as each round begins.

        Returns
        -------
        Description

        Examples
        --------
        >>> fed.describe("age", by_site=True)["n"]
        array([1000,  600,  400])
        """
        described = self._common_columns(options) if columns is None else columns
        request = DescribeRequest.parse(described, p, **options)
        return self._describe(dataclasses.replace(request, skips_text=columns is None), progress)

    def status(
        self, columns: str | Iterable[str] = (), *, timeout: float = STATUS_TIMEOUT
    ) -> Status:
        """Ask every site what it serves.

        Parameters
        ----------
        columns : str or iterable of str
            Columns that every site should serve.
        timeout : float
            The seconds to wait for a site.

        Returns
        -------
        Status
            A site that is down or lacks one of `columns` has a `problem`.

        Examples
        --------
        >>> fed.status(["age", "height"]).sites[0].problem
        "it serves no column 'height'"
        """
        return self._status(StatusRequest(names(columns), timeout=timeout))

    def pdf(self, name: str, points: Any, exact: bool = False, label: object = None) -> Floats:
        """Evaluate a stored model's density, without downloading the model.

        Parameters
        ----------
        name : str
            The model's name at the coordinator, or `NAME@VERSION`.
        points : array_like, frame or path
            m points, in any form that `Model` describes.
        exact : bool
            If true, the sites sum the kernels of their rows. They must still hold the rows of the
            fit.
        label : optional
            A class. By default, the mixture of all classes.

        Returns
        -------
        ndarray of shape (m,)

        Examples
        --------
        >>> fed.pdf("heart", [[50, 240]], exact=True).round(5)
        array([0.00011])
        """
        return self._query(name, points, _query(label, exact=exact))

    def logpdf(self, name: str, points: Any, exact: bool = False, label: object = None) -> Floats:
        """Evaluate the natural logarithm of a stored model's density.

        Parameters
        ----------
        name : str
            The model's name at the coordinator, or `NAME@VERSION`.
        points : array_like, frame or path
            m points, in any form that `Model` describes.
        exact : bool
            If true, the sites sum the kernels of their rows. They must still hold the rows of the
            fit.
        label : optional
            A class. By default, the mixture of all classes.

        Returns
        -------
        ndarray of shape (m,)

        Examples
        --------
        >>> fed.logpdf("heart", [[70, 300]], label="sick").round(1)
        array([-7.5])
        """
        return self._query(name, points, _query(label, exact=exact, log=True))

    def exact_logpdf(self, metadata: ModelMetadata, points: Any, label: object = None) -> Floats:
        """Have the sites compute the exact log-density of a model, which need not be stored.

        Parameters
        ----------
        metadata : ModelMetadata
            The `record` of a model that was fitted to these sites.
        points : array_like, frame or path
            m points, in any form that `Model` describes.
        label : optional
            A class. By default, the mixture of all classes.

        Returns
        -------
        ndarray of shape (m,)

        Examples
        --------
        >>> ages = fed.fit("age")
        >>> fed.exact_logpdf(ages.record, [50]).round(2)
        array([-3.6])
        """
        query = _query(label, metadata=wire.to_message(metadata), exact=True, log=True)
        points = as_points(points, metadata.axes)
        return _values(self._evaluate(query, points), len(points), "the model")

    def verify(
        self, model: "Model | str", *, count: int = POINTS, seed: int | None = None
    ) -> Verification:
        """Measure a model's real error against the sites' exact sums, in one round.

        The sites must release rows, and must still hold those of the fit.

        Parameters
        ----------
        model : Model or str
            A model, or the name of a stored one.
        count : int
            The number of points to compare at. They are drawn from the model.
        seed : int, optional
            Makes the points repeatable.

        Returns
        -------
        Verification

        Examples
        --------
        >>> fed.verify("heart", count=200, seed=0).holds
        True
        """
        model = self.model(model) if isinstance(model, str) else model
        return verify(model, partial(self.exact_logpdf, model.record), count, seed)

    def _query(self, name: str, points: Any, query: Query) -> Floats:
        query.name = sendable(name)
        known = self._columns.get(name)
        for _ in range(_ATTEMPTS):
            columns, query.axes = known or self._learn_columns(name)
            try:
                numbers = as_points(points, columns.axes)
            except Error:
                # The points may suit the columns that the model has now.
                known = self._learn_columns(name)
                if known[0] == columns:
                    raise
                continue
            answers = self._evaluate(query, numbers)
            if not answers[0].axes:
                return _values(answers, len(numbers), f"model {name}")
            known = None
        raise BusyError(f"the columns of model {name} keep changing; try again later")

    def _learn_columns(self, name: str) -> tuple[ModelColumns, bytes]:
        encoded = self._call(lambda stub: stub.Evaluate(Query(name=name))).axes
        self._columns[name] = known = wire.decode(ModelColumns, encoded), encoded
        return known

    def _evaluate(self, query: Query, points: Floats) -> list[Values]:
        points = points.astype("<f8", copy=False)
        rows = _QUERY_BYTES // (8 * points.shape[1])
        query.points = points[:rows].tobytes()
        is_long = query.HasField("metadata") and query.metadata.ByteSize() > _METADATA_BYTES
        if len(points) <= rows and not is_long:
            return [self._call(lambda stub: stub.Evaluate(query))]

        def queries() -> Iterator[Query]:
            if is_long:
                yield from (Query(chunk=chunk) for chunk in split(query.SerializeToString()))
            else:
                yield query
            for start in range(rows, len(points), rows):
                yield Query(points=points[start : start + rows].tobytes())

        return self._call(lambda stub: drain(stub.EvaluateMany(queries()), list))

    def _describe(self, request: DescribeRequest, progress: Progress | None) -> Description:
        content = self._fetch("Describe", wire.to_message(request), progress)
        return Description(wire.decode(Statistics, content))

    def _served_columns(self, sites: tuple[str, ...], timeout: float) -> list[str]:
        """The columns that any of these sites serves, each in one spelling."""
        status = self._status(StatusRequest((), sites, timeout, count_rows=False))
        return list({column_key(c): c for site in status.sites for c in site.columns}.values())

    def _common_columns(self, options: Mapping[str, Any]) -> list[str]:
        sites, timeout = names(options.get("sites") or ()), options.get("timeout")
        request = StatusRequest((), sites, timeout or DEFAULT_TIMEOUT, count_rows=False)
        status = self._status(request)
        up = [site for site in status.sites if not site.problem]
        for site in status.sites:
            if site.problem and (site.reachable or not up or not options.get("min_sites")):
                kind = Error if site.reachable else UnreachableError
                raise kind(f"site {site.name}: {site.problem}")
        if not up:
            raise OptionError(f"there is no site {', '.join(sites)}")
        others = (*row_columns(options), *self._not_fitted)
        taken = {column_key(other) for other in others if isinstance(other, str)}
        free = [column for column in up[0].columns if column_key(column) not in taken]
        if common := [column for column in free if all(site.serves(column) for site in up)]:
            return common
        raise DataError("the sites have no column in common")

    def _status(self, request: StatusRequest) -> Status:
        return wire.decode(Status, self._fetch("GetStatus", wire.to_message(request)))


def _query(label: object, **fields: Any) -> Query:
    count = len(label) if isinstance(label, tuple | list) else 1
    return Query(label=None if label is None else sendable(class_key(label, count)), **fields)


def _values(answers: list[Values], count: int, what: str) -> Floats:
    if missing := answers[0].missing_sites:
        _logger.warning("%s is partial: it was fitted without %s", what, ", ".join(missing))
    content = bytearray().join([answer.values for answer in answers])
    expect(len(content) == 8 * count, "the coordinator's answer has the wrong length")
    return np.frombuffer(content, "<f8")
