"""gRPC plumbing: identity, channels, servers and the transports between nodes."""
