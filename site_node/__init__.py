"""A site: reading its shard, deciding what may leave, and serving."""
