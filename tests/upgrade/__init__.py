"""`make upgrade`: checks that what users stored with a release, and wrote from its docs, works with the checkout."""
