"""Values that are built from a batch of rows and merge associatively."""
