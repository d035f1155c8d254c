from django.core.management import call_command


def definition(args="delegate: noop", name="Flow"):
    """Its one step is on line 5."""
    return f"""\
processes:
  - name: {name}
    record: Invoice
    steps:
      - name: work
        kind: serviceTask
        args: {{{args}}}
"""


def saved(path, text):
    path.write_text(text)
    return path


def migrate():
    call_command("migrate", verbosity=0)
