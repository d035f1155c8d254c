import dj_database_url

SECRET_KEY = "only for tests"
ALLOWED_HOSTS = ["testserver"]
ROOT_URLCONF = "depot.urls"
STATIC_URL = "static/"
TIME_ZONE = "Pacific/Auckland"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
EMAIL_BACKEND = "depot.calls.MailBackend"

INSTALLED_APPS = [f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "messages", "sessions")]
INSTALLED_APPS += ["django_q", "rest_framework", "errorcodes", "flows", "depot"]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
_processors = ["django.template.context_processors.request", "django.contrib.auth.context_processors.auth"]
_processors += ["django.contrib.messages.context_processors.messages"]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": _processors},
    }
]

DATABASES = {"default": dj_database_url.config()}
if DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    DATABASES["default"]["OPTIONS"] = {"transaction_mode": "IMMEDIATE", "timeout": 30}

Q_CLUSTER = {"orm": "default", "timeout": 60, "retry": 120, "workers": 2, "poll": 0.1}
FLOWS = {
    "LEASE": "PT20S",
    "TIME_LIMIT": "PT5S",
    "BREAKERS": {"carrier": {"failures": 2, "probeAfter": "PT1H", "maxProbeAfter": "PT1H", "releaseOver": "PT0.1S"}},
}
