import oscar
from oscar.defaults import *  # noqa: F403

from tests.settings import *  # noqa: F403
from tests.settings import DATABASES, INSTALLED_APPS

INSTALLED_APPS = [
    *dict.fromkeys([*INSTALLED_APPS, *oscar.INSTALLED_APPS]),
    *("auditlog", "polymorphic", "simple_history", "tests.neighbours.yard"),
]
DATABASES["default"]["TEST"]["MIGRATE"] = False
SITE_ID = 1
HAYSTACK_CONNECTIONS = {"default": {"ENGINE": "haystack.backends.simple_backend.SimpleEngine"}}
OSCAR_ORDER_STATUS_PIPELINE = {"Pending": ("Paid", "Cancelled"), "Paid": ("Shipped",), "Shipped": (), "Cancelled": ()}
OSCAR_ORDER_STATUS_CASCADE = {"Paid": "Paid"}
OSCAR_LINE_STATUS_PIPELINE = {"Pending": ("Paid",), "Paid": ()}
