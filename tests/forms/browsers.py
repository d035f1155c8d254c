"""What a browser would post for a page's inputs, for tests that need no real one."""

from collections import defaultdict
from html.parser import HTMLParser


class _Inputs(HTMLParser):
    def __init__(self):
        super().__init__()
        self.values, self.select, self.area = defaultdict(list), None, None

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        name, kind = None if "disabled" in given else given.get("name"), given.get("type")
        if tag == "select":
            self.select = name
        elif tag == "option" and self.select and "selected" in given:
            self.values[self.select].append(given["value"])
        elif tag == "textarea":
            self.area = name
        elif tag == "input" and name and kind not in ("submit", "file") and (kind != "checkbox" or "checked" in given):
            self.values[name].append(given.get("value", "on" if kind == "checkbox" else ""))

    def handle_data(self, data):
        if self.area:
            self.values[self.area].append(data.removeprefix("\n").replace("\n", "\r\n"))
            self.area = None


def inputs(html):
    parser = _Inputs()
    parser.feed(html.content.decode() if hasattr(html, "content") else str(html))
    return dict(parser.values)
