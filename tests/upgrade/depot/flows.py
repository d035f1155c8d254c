import errorcodes
import flows

from . import calls
from .models import Contact, Parcel, Payment

flows.register(Parcel, status="status")
flows.register(Payment)
flows.register(Contact)

SECRET = "pin-7c41e9"
CLOSED = errorcodes.register(22001, name="CLOSED", description="The depot is closed.")


@flows.gate(Parcel, status="checked")
def inspect(parcel):
    calls.run_planned(parcel.name, "gate")


@flows.delegate
def work(step):
    details = {"key": step.idempotency_key, "undoes": step.undoes, "vars": step.vars, "due": step.record.due}
    calls.receive(step.record.name, step.name, attempt=step.attempt, **details)


@flows.delegate
def make_pin(step):
    work(step)
    step.vars.update(pin=SECRET, size={"kg": 2.5, "label": "größer"})


@flows.delegate
def always_fail(step):
    work(step)
    raise errorcodes.EngineError("The depot is closed.", code=CLOSED)
