"""What sites, coordinators and clients share."""
