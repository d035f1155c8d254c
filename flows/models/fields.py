"""The column that holds the name of a process, a step, a topic or a breaker."""

from __future__ import annotations

from typing import Any

from django.db import models

NAME_LENGTH = 100


def name_field(**options: Any) -> models.CharField[str, str]:
    return models.CharField(max_length=NAME_LENGTH, **options)
