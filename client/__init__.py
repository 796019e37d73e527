"""dkde."""
