"""The parts of `Federation`."""
