import flows
from tests.setups.staff.models import Request, Trip

# The child first, which is the harder order.
flows.register(Trip, status="booking")
flows.register(Request, status="status")
