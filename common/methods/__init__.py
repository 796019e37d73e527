"""The ways in which a site can describe its density, one to a file."""
