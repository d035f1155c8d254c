"""The records that the demo creates. Saving them is all that it takes to start their flows."""

from flows.models import Breaker, Incident
from project.billing.errors import MAIL_REFUSED, VAT_NUMBER_MISSING
from project.billing.models import Customer, Invoice
from project.demo import people
from project.demo.hosting_provider import REFUSAL, REFUSED_DOMAIN, HostingProvider
from project.demo.mail_server import FLAKY_ADDRESS, FLAKY_REFUSALS, FULL_ADDRESS, MAILBOX_FULL, MailServer
from project.demo.story import Story
from project.purchasing.models import PurchaseOrder
from project.tenants.models import Tenant


def invoices(mail: MailServer) -> list[Story]:
    def invoice(name: str, email: str, *, total: int = 120, vat_number: str = "DE123456789") -> Invoice:
        customer = Customer.objects.create(name=name, email=email, vat_number=vat_number)
        return Invoice.objects.create(customer=customer, total=total)

    return [
        Story(
            title="The mail server blinks: the send is retried",
            record=invoice("Flaky Ltd", FLAKY_ADDRESS),
            status="sent",
            facts={
                "each refusal is in its history": lambda story: len(story.failures) == FLAKY_REFUSALS,
                "its mail arrived once": lambda story: len(mail.find(f"Invoice {story.record.pk}")) == 1,
            },
        ),
        Story(
            title="The mailbox stays full: the invoice says why",
            record=invoice("Full Ltd", FULL_ADDRESS),
            status="failed",
            facts={
                "it had four attempts": lambda story: len(story.failures) == 4,
                "it holds the mail server's words": lambda story: MAILBOX_FULL in story.record.failure_message,
                "it holds the error's code": lambda story: story.record.failure_code == MAIL_REFUSED,
            },
        ),
        Story(
            title="A business error takes its own route",
            record=invoice("Spendthrift Ltd", "accounts@spendthrift.example", total=9000),
            status="on_hold",
            facts={"it holds the reason": lambda story: "credit limit" in story.record.failure_message},
        ),
        Story(
            title="Nothing handles the error: an incident opens",
            record=invoice("Newcomer Ltd", "accounts@newcomer.example", vat_number=""),
            status="draft",
            activity="stalled",
            facts={
                "it has an open incident with the error's code": lambda story: (
                    Incident.objects.open().filter(instance=story.instance, code=VAT_NUMBER_MISSING).exists()
                )
            },
        ),
    ]


def tenants(hosting: HostingProvider) -> list[Story]:
    set_up = ["PUT database", "PUT dns", "PUT certificate"]
    undone = ["PUT database", "PUT dns", "DELETE dns", "DELETE database"]
    opened: set[str] = set()

    def watch_breakers(story: Story) -> None:
        opened.update(breaker.name for breaker in Breaker.objects.all() if breaker.is_open)

    def survivor(title: str, domain: str) -> Story:
        return Story(
            title=title,
            record=Tenant.objects.create(domain=domain),
            status="active",
            play=watch_breakers,
            facts={
                "the breaker opened": lambda story: "hosting" in opened,
                "each part was set up once": lambda story: hosting.calls_for(story.record.pk) == set_up,
            },
        )

    return [
        survivor("The provider is down: retries back off", "north.example"),
        survivor("A breaker holds its calls until it is back", "south.example"),
        Story(
            title="The last step is refused: the rest is undone",
            record=Tenant.objects.create(domain=REFUSED_DOMAIN),
            status="failed",
            facts={
                "it holds the provider's words": lambda story: REFUSAL in story.record.failure_message,
                "its parts were removed, latest first": lambda story: hosting.calls_for(story.record.pk) == undone,
            },
        ),
    ]


def approval(mail: MailServer, *, decide: bool) -> Story:
    """The demo plays both reviewers. With `decide` it plays the manager too, once they have been reminded."""
    order = PurchaseOrder.objects.create(item="12 desks", amount=4200, supplier_email="sales@desks.example")

    def reminded(story: Story) -> bool:
        return len(mail.find(f"Reminder: order {order.pk} needs a decision")) == 1

    def supplier_has_pdf(story: Story) -> bool:
        files = [part for message in mail.find(f"Purchase order {order.pk}") for part in message.iter_attachments()]
        return len(files) == 1 and files[0].get_content().startswith(b"%PDF")

    def play(story: Story) -> None:
        people.do_tasks(story.instance, ["financeReview", "legalReview"])
        if decide and reminded(story):
            people.do_tasks(story.instance, ["decide"])

    facts = {
        "both reviews are on it": lambda story: bool(order.cost_centre and order.terms),
        "the manager was reminded once": reminded,
    }
    if decide:
        facts["the supplier has the PDF"] = supplier_has_pdf
        title = "Two reviews, a reminder, an approval, a PDF"
        return Story(title=title, record=order, status="ordered", facts=facts, play=play)
    facts["the decision is open"] = lambda story: story.instance.tasks.open().filter(step="decide").exists()
    title = "Two reviews, a reminder, and now your turn"
    return Story(title=title, record=order, status="in_review", activity="waiting", facts=facts, play=play)
