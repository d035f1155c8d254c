import errorcodes


class Scripted(errorcodes.ExceptionCodeProvider):
    """Answers with `answer`, or raises it, and notes what it was asked."""

    answer = None
    asked = []

    def provide_code(self, error):
        return self._reply("general", error)

    def provide_persistence_code(self, error):
        return self._reply("persistence", error)

    def _reply(self, method, error):
        self.asked.append((method, error))
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


class Silent(errorcodes.ExceptionCodeProvider):
    pass


class NeedsArguments(errorcodes.ExceptionCodeProvider):
    def __init__(self, needed):
        pass
