"""Labels: the names that slots and regions of the map get from the index."""
