"""This app's own error codes. A client acts on these numbers, and finds them in the glossary."""

from smtplib import SMTPException

import errorcodes

VAT_NUMBER_MISSING = errorcodes.register(20001, "VAT_NUMBER_MISSING", "The customer has no VAT number.")
MAIL_REFUSED = errorcodes.register(20002, "MAIL_REFUSED", "The mail server did not take a message.")


class MailCodes(errorcodes.ExceptionCodeProvider):
    """Gives a code to a failure that our own code did not raise."""

    def provide_code(self, error: errorcodes.EngineError) -> int | None:
        return MAIL_REFUSED if isinstance(error.__cause__, SMTPException) else None
