"""A dataset on disk: its plan, its shards, and the tuples composed from them."""
