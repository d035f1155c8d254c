"""The demo site. billing, tenants and purchasing are ordinary apps to copy from; demo is what `make demo` runs."""
