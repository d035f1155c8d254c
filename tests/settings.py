"""The site that the tests run in. DATABASE_URL moves it from SQLite to PostgreSQL."""

import json
import os
import tempfile

import dj_database_url

SECRET_KEY = "only for tests"
ALLOWED_HOSTS = ["testserver", "localhost", "127.0.0.1"]
ROOT_URLCONF = "tests.urls"
STATIC_URL = "static/"
# Not UTC, and with no summer time, so that a day lasts 24 hours whenever the tests are run.
TIME_ZONE = "Africa/Lagos"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_q",
    "rest_framework",
    "drf_spectacular",
    "errorcodes",
    "flows",
    "tests.shop",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

# The test database is a file, or a database of this run's own, so that real workers can open it too.
_database = dj_database_url.config(default="sqlite://:memory:")
if _database["ENGINE"].endswith("sqlite3"):
    _database["OPTIONS"] = {"transaction_mode": "IMMEDIATE"}
    _database["TEST"] = {"NAME": os.path.join(tempfile.gettempdir(), f"flows-test-{os.getpid()}.sqlite3")}
else:
    _database["TEST"] = {"NAME": f"flows_test_{os.getpid()}"}
DATABASES = {"default": _database}

Q_CLUSTER = {"orm": "default", "timeout": 60, "retry": 120, "workers": 2}
FLOWS = {"APP_URL": "https://shop.example", "CONFIG": ["BILLING_ADDRESS"]}
BILLING_ADDRESS = "billing@shop.example"
REST_FRAMEWORK = {"DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema"}

# How a test gives its own settings to a process that it starts.
globals().update(json.loads(os.environ.get("TEST_SETTINGS", "{}")))
