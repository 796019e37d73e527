"""What a fit did and what it cost."""

from dataclasses import dataclass

# The paper prices a value at four bytes.
BYTES_PER_VALUE = 4


@dataclass(frozen=True)
class SiteReport:
    """One site's part in a fit.

    Attributes
    ----------
    name : str
        The site's name.
    rows, dropped : int or None
        The rows that it used and left out. None if its level of release withholds them.
    payload_bytes : int
        The size of its own summaries or coded rows. This is what counts against a budget.
    bytes_up, bytes_down : int
        All that it sent to its parent and received from it, in all rounds.
    missing, out_of_range : int or None
        Of the `dropped` rows, those that miss a value, and those outside the range or the classes.
        Any others weigh nothing. None if the site does not say.
    filtered : int or None
        The rows that failed a condition of `where`. They are not among the `dropped`.

    Examples
    --------
    >>> [(site.rows, site.dropped) for site in model.report.sites]
    [(600, 0), (400, 0)]
    """

    name: str
    rows: int | None
    dropped: int | None
    payload_bytes: int
    bytes_up: int
    bytes_down: int
    missing: int | None = None
    out_of_range: int | None = None
    filtered: int | None = None


@dataclass(frozen=True)
class Report:
    """What a fit did and what it cost.

    Attributes
    ----------
    method : str
        The method that was used, never `auto`.
    resolution : str
        In words, the grid, the sample or the frequencies that were chosen.
    rule : str
        Where the bandwidth came from.
    rows : int
        The rows that were used, at all sites together.
    rounds : int
        The number of rounds.
    seconds : float
        How long the fit took.
    centralised_bytes : int
        What sending every row would have cost, at 4 bytes a value.
    sites : tuple of SiteReport
        The sites that took part.
    tolerance : float or None
        The tolerance that the model meets. None if the fit promised none.
    holds_rows : bool
        Whether the model contains rows, exactly or rounded.
    missing_sites : tuple of str
        The sites that a partial fit left out.
    notes : tuple of str
        Warnings about the data and the fit.
    release : str
        The level of release: `rows`, `masked` or `private`.
    epsilon : float or None
        The ε of a private fit.
    noise : float or None
        In a private fit, the standard deviation of the noise, over the norm of what a row adds.
    smoothing : tuple of str
        In words, what the automatic rule chose: each column's axis, and then the kernels.
    missing, out_of_range, filtered : int or None
        The rows that all sites together left out, by reason, as in `SiteReport`. None in a private
        fit, or if a site or the model is of version 0.1.0.

    Examples
    --------
    >>> report = model.report
    >>> report.method, report.rows, report.rounds, report.tolerance
    ('spline', 1000, 1, 0.0001)
    """

    method: str
    resolution: str
    rule: str
    rows: int
    rounds: int
    seconds: float
    centralised_bytes: int
    sites: tuple[SiteReport, ...]
    tolerance: float | None = None
    holds_rows: bool = False
    missing_sites: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    release: str = "rows"
    epsilon: float | None = None
    noise: float | None = None
    smoothing: tuple[str, ...] = ()
    missing: int | None = None
    out_of_range: int | None = None
    filtered: int | None = None

    @property
    def payload_bytes(self) -> int:
        """The size of all sites' summaries together.

        Returns
        -------
        int

        Examples
        --------
        >>> dkde.fit([east, west], "age", budget="200B").report.payload_bytes <= 2 * 200
        True
        """
        return sum(site.payload_bytes for site in self.sites)

    @property
    def bytes_up(self) -> int:
        """All that the sites sent to their parents.

        Returns
        -------
        int

        Examples
        --------
        >>> model.report.bytes_up > model.report.payload_bytes
        True
        """
        return sum(site.bytes_up for site in self.sites)

    @property
    def bytes_down(self) -> int:
        """All that the sites received from their parents.

        Returns
        -------
        int

        Examples
        --------
        >>> model.report.bytes_down < model.report.bytes_up
        True
        """
        return sum(site.bytes_down for site in self.sites)
