"""`make bench`: flows beside its peers, at scale, and feature by feature."""
