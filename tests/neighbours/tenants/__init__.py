"""A site under django-tenants, whose flows run over shared apps."""
