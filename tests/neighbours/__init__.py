"""Flows beside the packages that real projects use. `make neighbours` installs those, and runs these tests."""
