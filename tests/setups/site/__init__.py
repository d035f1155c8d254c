"""A small site on the shop's models, for the web servers and clusters that these tests start."""
