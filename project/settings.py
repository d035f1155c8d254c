"""The demo site. It keeps its state in .demo/, and DATABASE_URL moves it from SQLite to PostgreSQL."""

import os
import secrets
from pathlib import Path
from urllib.parse import quote

import dj_database_url
import django

BASE_DIR = Path(__file__).resolve().parent.parent
DEMO_DIR = Path(os.environ.get("DEMO_DIR", BASE_DIR / ".demo")).resolve()
DEMO_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)

# What flows needs

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_q",
    "rest_framework",
    "errorcodes",
    "flows",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "project.billing",
    "project.purchasing",
    "project.tenants",
    "project.demo",
]

_sqlite = f"sqlite:///{quote(str(DEMO_DIR))}/db.sqlite3"
DATABASES = {"default": dj_database_url.parse(os.environ.get("DATABASE_URL") or _sqlite)}
if DATABASES["default"]["ENGINE"] == "django.db.backends.sqlite3":
    DATABASES["default"]["OPTIONS"] = {"transaction_mode": "IMMEDIATE", "init_command": "PRAGMA journal_mode=WAL"}

Q_CLUSTER = {"orm": "default", "timeout": 60, "retry": 120, "workers": 2}

# What is optional

FLOWS = {
    "APP_URL": os.environ.get("DEMO_SITE_URL", "http://127.0.0.1:8000"),
    "CONFIG": ["PURCHASING_ADDRESS"],
    # Seconds, so that there is something to watch. The defaults suit a real outage.
    "BREAKERS": {"hosting": {"failures": 2, "probeAfter": "PT1S", "maxProbeAfter": "PT2S", "releaseOver": "PT1S"}},
}
CUSTOM_EXCEPTION_CODE_PROVIDER = "project.billing.errors.MailCodes"

REST_FRAMEWORK = {"DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema"}
SPECTACULAR_SETTINGS = {
    "TITLE": "django-durable-flows demo",
    "VERSION": "1",
    "SERVE_INCLUDE_SCHEMA": False,
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
}

# The outside world. `manage.py demo` starts these servers on free ports, and tells its workers where they are.

_smtp = {"host": "127.0.0.1", "port": int(os.environ.get("DEMO_SMTP_PORT", "8025")), "timeout": 10}
if django.VERSION >= (6, 1):
    MAILERS = {"default": {"OPTIONS": _smtp}}
else:
    EMAIL_HOST, EMAIL_PORT, EMAIL_TIMEOUT = _smtp.values()
DEFAULT_FROM_EMAIL = "office@demo.example"
PURCHASING_ADDRESS = "purchasing@demo.example"
HOSTING_URL = os.environ.get("DEMO_HOSTING_URL", "http://127.0.0.1:8026")

# Plain Django

_key_file = DEMO_DIR / "secret-key"
if not _key_file.exists():
    _key_file.write_text(secrets.token_urlsafe(50))
SECRET_KEY = _key_file.read_text()

ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
# Cookies ignore the port, so the usual names would log you out of your other sites on this machine.
SESSION_COOKIE_NAME = "demo_sessionid"
CSRF_COOKIE_NAME = "demo_csrftoken"
ROOT_URLCONF = "project.urls"
WSGI_APPLICATION = "project.wsgi.application"
STATIC_URL = "static/"
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [BASE_DIR / "templates"],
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
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {"django": {"level": "ERROR"}},
}
