"""What nodes ask and answer. Nothing here touches a network."""
