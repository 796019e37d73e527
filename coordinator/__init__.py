"""The coordinator: planning a fit, running its rounds, storing and serving models."""
