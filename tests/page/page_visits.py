"""Uses the chat page as a person would, in Chromium."""

import base64
import json
from contextlib import contextmanager
from urllib.parse import urlsplit

# The browser can reach only a server that a test started. To the browser, lan.test is another
# machine, so a page from it lacks what only HTTPS and localhost get.
BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP lan.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
# Only a fault takes this long.
_TIMEOUT_MS = 30_000


def expect(subject):
    from playwright import sync_api

    sync_api.expect.set_options(timeout=_TIMEOUT_MS)
    return sync_api.expect(subject)


class Visits:
    """Fails a test whose page threw an error, broke its policy or called another host."""

    def __init__(self, browser):
        self._browser, self._profiles, self._faults = browser, [], []

    def open(self, server, url=None, *, beside=None, **options):
        """In a new profile, or as a second tab `beside` another."""
        url = url or server.url
        profile = beside.page.context if beside else self._new_profile(url, options)
        tab = Tab(profile.new_page(), server)
        tab.page.goto(url)
        expect(tab.draft).to_be_visible()
        return tab

    def _new_profile(self, url, options):
        def note_message(message):
            if message.type == "error" and "Failed to load resource" not in message.text:
                self._faults.append(message.text)

        def note_request(request):
            if urlsplit(request.url.removeprefix("blob:")).netloc != urlsplit(url).netloc:
                self._faults.append(request.url)

        self._profiles.append(profile := self._browser.new_context(**options))
        profile.set_default_timeout(_TIMEOUT_MS)
        profile.on("weberror", lambda error: self._faults.append(error.error.stack))
        profile.on("console", note_message)
        profile.on("request", note_request)
        return profile

    def end(self):
        for profile in self._profiles:
            profile.close()
        assert self._faults == []


class Tab:
    def __init__(self, page, server):
        self.page, self.server = page, server
        self.draft = page.get_by_label("Message", exact=True)
        self.questions = page.locator("article.user .bubble")
        self.replies = page.locator("article.assistant > .prose")
        self.last = page.locator("article.assistant").last
        self.titles = page.locator("#chats a > span")
        self.attached = page.locator("#attached .picture img")
        self.pictures = page.locator(".gallery img")
        self.requests = []
        page.on("request", lambda request: self.requests.append(request))

    def bodies(self, path):
        return [json.loads(each.post_data) for each in self.requests if each.url.endswith(path)]

    @property
    def sent(self):
        """The texts of the last chat request's messages."""
        return [message["content"] for message in self.bodies("/api/chat")[-1]["messages"]]

    @property
    def sent_pictures(self):
        """The files of each message of the last chat request."""
        messages = self.bodies("/api/chat")[-1]["messages"]
        return [list(map(base64.b64decode, message.get("images", []))) for message in messages]

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def saying(self, reply):
        return self.server.hooks.set("script", reply)

    @contextmanager
    def stalling(self, reply, steps):
        """In the block, the model says only the start of `reply`."""
        with self.saying(reply):
            with self.server.holding(steps):
                yield
            # The worker must hear that the reply was stopped before it finds another script.
            self.server.answer("/extras/tokenize", model="chat", input="")

    def send(self, text):
        expect(self.page.locator("#model")).not_to_have_text("Choose a model")
        self.draft.fill(text)
        self.button("Send").click()

    def ask(self, question, reply):
        count = self.replies.count()
        with self.saying(reply):
            self.send(question)
            expect(self.replies).to_have_count(count + 1)
            self.wait_for_end()

    def wait_for_end(self):
        expect(self.last.get_by_label("Retry")).to_be_visible()

    def choose(self, model):
        self.page.locator("#model").click()
        self.page.locator(".choice strong", has_text=model).click()

    def set(self, values):
        self.button("Settings").click()
        for label, value in values.items():
            self.page.get_by_label(label).fill(value)
        self.page.keyboard.press("Escape")

    def give(self, label, *files):
        with self.page.expect_file_chooser() as chooser:
            self.button(label).click()
        chooser.value.set_files(files)

    def attach(self, *files):
        count = self.attached.count()
        self.give("Attach pictures", *files)
        expect(self.attached).to_have_count(count + len(files))

    def delete(self, title):
        self.titles.get_by_text(title).hover()
        self.page.locator("#chats li", has_text=title).get_by_label("Delete").click()

    def pasted(self):
        self.draft.focus()
        self.page.keyboard.press("ControlOrMeta+V")
        return self.draft.input_value()

    def downloaded(self, label):
        with self.page.expect_download() as download:
            self.button(label).click()
        return download.value
