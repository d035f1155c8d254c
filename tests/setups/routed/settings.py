from tests.settings import *  # noqa: F403
from tests.settings import DATABASES

_default = DATABASES["default"]
DATABASES = {
    alias: _default | {"TEST": {"NAME": f"{_default['TEST']['NAME']}_{alias}", "DEPENDENCIES": []}}
    for alias in ("default", "work", "replica")
}
DATABASE_ROUTERS = ["tests.setups.routed.routers.Router"]
