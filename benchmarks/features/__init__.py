"""Times each feature through each interface, on a small and a large input, in the tests' site."""
