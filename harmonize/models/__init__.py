"""The networks. `base` defines their one interface, and `registry` builds them from a config."""
