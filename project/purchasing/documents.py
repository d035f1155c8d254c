from io import BytesIO

from reportlab.pdfgen.canvas import Canvas

from project.purchasing.models import PurchaseOrder


def order_pdf(order: PurchaseOrder) -> tuple[str, bytes, str]:
    """What `attach: print` attaches: a file name, its content and its type."""
    canvas = Canvas(BytesIO())
    text = canvas.beginText(72, 750)
    text.setFont("Helvetica-Bold", 20, leading=36)
    text.textLine(f"Purchase order {order.pk}")
    text.setFont("Helvetica", 12, leading=18)
    text.textLine(f"Item: {order.item}")
    text.textLine(f"Amount: {order.amount}")
    text.textLine(f"Cost centre: {order.cost_centre}")
    text.textLine(f"Terms: {order.terms}")
    canvas.drawText(text)
    return f"order-{order.pk}.pdf", canvas.getpdfdata(), "application/pdf"
