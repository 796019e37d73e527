"""The messages of package dkde.v1, and their generated stubs."""
