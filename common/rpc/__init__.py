"""gRPC plumbing: identity, channels, servers, and the transports between nodes."""

import os

# gRPC's own lines would break one-line errors and JSON logs. `diagnosis` explains failures instead.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
