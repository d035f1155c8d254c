"""`make newcomer`: installs the package outside the checkout, and does what the README and the tutorial say."""
