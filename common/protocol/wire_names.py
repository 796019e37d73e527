"""The name under which each class is sent and stored.

A name is that of a message in `proto/`. Model files, ledgers and other versions of dkde hold these
names, so they never change: to rename or move a class, edit only the right-hand side. A class
that is only ever a field of another needs no entry.
"""

import pkgutil

# Paths below `dkde.common`, so that a class is imported only when it is used. A query against a
# coordinator then loads no compiled code.
WIRE_NAMES = {
    # Between an analyst and the coordinator
    "Axes": "models.requests:ModelColumns",
    "DescribeRequest": "models.requests:DescribeRequest",
    "FitRequest": "models.requests:FitRequest",
    "JobListing": "models.jobs:JobListing",
    "Listing": "models.requests:Listing",
    "Statistics": "models.statistics:Statistics",
    "Status": "protocol.status:Status",
    "StatusRequest": "models.requests:StatusRequest",
    # Model files
    "CodedCells": "methods.lattice_points:CodedCells",
    "FittedModel": "models.fitted:FittedModel",
    "GridSupport": "models.weighted_points:GridPoints",
    "ModelMetadata": "models.metadata:ModelMetadata",
    "PackedGrid": "models.weighted_points:PackedGrid",
    "PointSupport": "models.weighted_points:ScatteredPoints",
    # The scales and fringes of axes
    "AsinhScale": "scales:Asinh",
    "CubicScale": "scales:Cubic",
    "Fringe": "fringes:Fringe",
    "LogScale": "scales:Log",
    "LogitScale": "scales:Logit",
    "PowerScale": "scales:Power",
    # Between a parent and a site
    "Describe": "protocol.status:Describe",
    "ColumnTallies": "protocol.tallies:ColumnTallies",
    "TallyColumns": "protocol.tallies:TallyColumns",
    "Descriptions": "protocol.status:Descriptions",
    "Reply": "protocol.messages:Reply",
    "Request": "protocol.messages:Request",
    "Selection": "protocol.selection:Selection",
    "Summarise": "protocol.messages:Summarise",
    # Aggregators and their summaries
    "Bins": "summaries.bins:Bins",
    "Blocks": "methods.lattice:Blocks",
    "CountAround": "summaries.histogram:CountAround",
    "CountPoints": "methods.counting:CountPoints",
    "Histograms": "summaries.histogram:Histograms",
    "Lattice": "methods.lattice:Lattice",
    "Linear": "methods.binning:Linear",
    "LogSums": "methods.exact:LogSums",
    "Measure": "summaries.moments:Measure",
    "Moments": "summaries.moments:Moments",
    "PointCount": "methods.counting:PointCount",
    "Sample": "methods.sample:Sample",
    "Samples": "methods.sample:Samples",
    "Sheared": "summaries.mapped:MappedRows",
    "Spectra": "methods.spectral:Spectra",
    "Spectral": "methods.spectral:Spectral",
    "Spline": "methods.binning:Spline",
    "SumKernels": "methods.exact:SumKernels",
    "Thinned": "methods.lattice:Thinned",
    "Vector": "summaries.bins:Vector",
    # The automatic rule's surveys
    "CountColumns": "automatic.masked_aggregators:CountColumns",
    "CountJointly": "automatic.masked_aggregators:CountJointly",
    "JointCells": "automatic.aggregators:JointCells",
    "Survey": "automatic.aggregators:Survey",
    "SurveyColumns": "automatic.aggregators:SurveyColumns",
    "SurveyJointly": "automatic.aggregators:SurveyJointly",
    # The levels masked and private
    "CountNoisily": "privacy.counts:CountNoisily",
    "DrawRun": "privacy.shared_noise:DrawRun",
    "NoisyCounts": "privacy.counts:NoisyCounts",
    "Offer": "privacy.mask_protocol:Offer",
    "OfferDrawKey": "privacy.shared_noise:OfferDrawKey",
    "OfferKey": "privacy.mask_protocol:OfferKey",
    "Offers": "privacy.mask_protocol:Offers",
    "Receipt": "privacy.receipt:Receipt",
    "Run": "privacy.mask_protocol:Run",
    "SendDrawShare": "privacy.shared_noise:SendDrawShare",
    "SendShare": "privacy.mask_protocol:SendShare",
    "Share": "privacy.shares:Share",
}
_BY_PATH = {f"dkde.common.{path}": name for name, path in WIRE_NAMES.items()}


def wire_name(kind: type) -> str:
    """The name under which values of this class travel."""
    return _BY_PATH[f"{kind.__module__}:{kind.__name__}"]


def class_named(name: str) -> type | None:
    """The class that travels under this name, or None if this version has none."""
    if name not in WIRE_NAMES:
        return None
    return pkgutil.resolve_name(f"dkde.common.{WIRE_NAMES[name]}")
