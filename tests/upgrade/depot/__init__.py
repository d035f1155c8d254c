"""A user's site. It is copied out of the checkout, and runs `before` on a release and then `after` on the checkout."""
