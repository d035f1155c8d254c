import json
import os

SECRET_KEY = "only for tests"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "django_q", "errorcodes", "flows"]
INSTALLED_APPS += ["rest_framework", "sales", "billing"]
DATABASES = {"default": json.loads(os.environ["DATABASE"])}
Q_CLUSTER = {"orm": "default", "timeout": 60, "retry": 120, "workers": 1, "log_level": "WARNING"}
