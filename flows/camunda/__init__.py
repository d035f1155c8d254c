"""Camunda 7's external task protocol. This package only translates: the work is in `flows.operations.external`."""
