from flows.models.controls import Breaker, Pause
from flows.models.cursors import Cursor
from flows.models.definitions import Listener, ProcessDefinition, PublishedFile
from flows.models.history import AttemptStatistic, HistoryEntry
from flows.models.incidents import Incident
from flows.models.instances import ProcessInstance, Started, StartRequest
from flows.models.limits import Recount, Usage
from flows.models.messages import Message
from flows.models.renames import Rename
from flows.models.tasks import UserTask
from flows.models.tickets import Ticket
from flows.models.tokens import Token
from flows.models.workers import Heartbeat

__all__ = [
    "AttemptStatistic",
    "Breaker",
    "Cursor",
    "Heartbeat",
    "HistoryEntry",
    "Incident",
    "Listener",
    "Message",
    "Pause",
    "ProcessDefinition",
    "ProcessInstance",
    "PublishedFile",
    "Recount",
    "Rename",
    "StartRequest",
    "Started",
    "Ticket",
    "Token",
    "Usage",
    "UserTask",
]
