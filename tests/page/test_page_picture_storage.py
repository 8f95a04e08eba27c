"""Pictures in the browser's storage, and in exports."""

import base64
import json
import re
import time

import pytest
from page_pictures import plain, sent_colours, upload
from page_visits import expect
from server_process import eventually

pytestmark = pytest.mark.full

COUNT_PICTURES = """() => new Promise((resolve) => {
    indexedDB.open("surefoot:/").onsuccess = ({ target: { result: database } }) => {
        const count = database.transaction("pictures").objectStore("pictures").count();
        count.onsuccess = () => resolve(count.result);
        database.close();
    };
})"""
# As the page did before it had pictures.
WRITE_VERSION_1 = """(tables) => new Promise((resolve) => {
    const opening = indexedDB.open("surefoot:/", 1);
    opening.onupgradeneeded = () => {
        for (const [name, records] of Object.entries(tables)) {
            const store = opening.result.createObjectStore(name, { keyPath: "id" });
            for (const record of records) store.put(record);
        }
    };
    opening.onsuccess = () => {
        opening.result.onversionchange = () => opening.result.close();
        resolve();
    };
})"""
SETTINGS = {"system": "", "options": {}, "think": None, "truncate": False}
VERSION_1 = {
    "chats": [{"id": "c", "title": "Goats", "leaf": "b", "updated": 2, "settings": SETTINGS}],
    "messages": [
        {"id": "a", "chat": "c", "created": 1, "role": "user", "content": "Goats?"},
        {"id": "b", "chat": "c", "created": 2, "role": "assistant", "content": "They climb."}
        | {"parent": "a", "model": "chat:latest", "thinking": "", "state": "done"},
    ],
}


def wait_until_stored(tab, count):
    eventually(lambda: tab.page.evaluate(COUNT_PICTURES) == count)


def test_pictures_outlast_a_reload_and_each_draft_has_its_own(seer):
    seer.attach(plain("red"))
    seer.ask("One", "First")
    seer.attach(plain("lime"))
    seer.button("New chat").click()
    expect(seer.attached).to_have_count(0)
    seer.attach(plain("blue"))
    wait_until_stored(seer, 3)
    seer.page.reload()
    expect(seer.button("View blue.png")).to_be_visible()
    seer.titles.click()
    expect(seer.pictures).to_have_js_property("naturalWidth", 60)
    seer.ask("Two", "Second")
    assert sent_colours(seer) == [["red"], [], ["lime"]]


def test_another_tab_shows_and_sends_them(visits, seer, server):
    seer.ask("One", "First")
    other = visits.open(server, seer.page.url, beside=seer)
    seer.attach(plain("red"))
    seer.ask("Two", "Second")
    expect(other.pictures).to_have_count(1)
    other.wait_for_end()
    other.ask("Three", "Third")
    assert sent_colours(other) == [[], [], ["red"], [], []]


def test_conversations_from_before_pictures_are_kept(visits, server):
    old = visits.open(server)
    old.page.goto(f"{server.url}/health")
    tools = old.page.context.new_cdp_session(old.page)
    tools.send("Storage.clearDataForOrigin", {"origin": server.url, "storageTypes": "all"})
    old.page.evaluate(WRITE_VERSION_1, VERSION_1)
    tab = visits.open(server, f"{server.url}/#c", beside=old)
    expect(tab.replies).to_have_text("They climb.")
    tab.choose("seer")
    tab.attach(plain("red"))
    tab.ask("This one?", "Yes")
    tab.page.reload()
    expect(tab.replies).to_have_text(["They climb.", "Yes"])
    expect(tab.pictures).to_have_count(1)


def test_a_picture_is_deleted_with_its_last_use_and_comes_back_with_an_undo(seer):
    seer.attach(plain("red"), plain("lime"))
    wait_until_stored(seer, 2)
    seer.button("Remove lime.png").click()
    wait_until_stored(seer, 1)
    seer.ask("One", "First")
    seer.delete("One")
    wait_until_stored(seer, 0)
    seer.button("Undo").click()
    wait_until_stored(seer, 1)
    seer.page.reload()
    seer.titles.click()
    expect(seer.pictures).to_have_count(1)


def test_what_a_closed_tab_never_sent_goes_after_a_day(visits, seer, server):
    seer.attach(plain("red"))
    seer.ask("One", "First")
    seer.attach(plain("lime"))
    wait_until_stored(seer, 2)
    other = visits.open(server, seer.page.url, beside=seer)
    wait_until_stored(other, 2)
    other.page.clock.set_system_time(time.time() + 2 * 86_400)
    other.page.reload()
    wait_until_stored(other, 1)
    expect(other.pictures).to_have_count(1)
    # The tab was open after all.
    seer.ask("Two", "Second")
    assert sent_colours(seer) == [["red"], [], ["lime"]]
    wait_until_stored(other, 2)


def test_with_full_storage_a_picture_is_still_sent_exported_and_saved_later(seer, server):
    tools = seer.page.context.new_cdp_session(seer.page)
    tools.send("Storage.overrideQuotaForOrigin", {"origin": server.url, "quotaSize": 1})
    seer.attach(plain("red"))
    seer.ask("One", "First")
    assert sent_colours(seer) == [["red"]]
    banner = seer.page.get_by_text("storage is full")
    expect(banner).to_be_visible()
    assert len(json.loads(seer.downloaded("Export all").path().read_text())["pictures"]) == 1
    tools.send("Storage.overrideQuotaForOrigin", {"origin": server.url})
    seer.ask("Two", "Second")
    expect(banner).to_be_hidden()
    wait_until_stored(seer, 1)


def test_markdown_holds_the_pictures(seer):
    seer.attach(plain("red") | {"name": "a [b].png"})
    seer.ask("One", "First")
    text = seer.downloaded("Export this conversation as Markdown").path().read_text()
    data = base64.b64encode(seer.sent_pictures[0][0]).decode()
    assert text == (
        "# One\n\n## You\n\n![a \\[b\\].png][picture-1]\n\nOne\n\n## seer\n\nFirst\n\n"
        f"[picture-1]: data:image/png;base64,{data}\n"
    )


def test_an_export_carries_the_same_bytes_and_a_missing_picture_stops_a_request(
    visits, seer, server
):
    seer.attach(plain("red"), plain("blue"))
    seer.ask("One", "First")
    text = seer.downloaded("Export all conversations").path().read_text()
    other = visits.open(server)

    def bring(content, notice):
        other.give("Import conversations", upload("chats.json", content.encode()))
        expect(other.page.locator("#toast")).to_contain_text(notice)

    drawing = base64.b64encode(b'<svg xmlns="http://www.w3.org/2000/svg"/>').decode()
    bring(re.sub(r'"base64":"[^"]*', f'"base64":"{drawing}', text), "is damaged")
    old = json.dumps(VERSION_1 | {"format": "surefoot-chats-1"})
    bring(old, "Added 1 conversation and 2 messages.")
    whole = json.loads(text)
    bring(json.dumps(whole | {"pictures": whole["pictures"][:1]}), "2 messages and 1 picture.")
    other.titles.get_by_text("One").click()
    expect(other.button("blue.png is not stored")).to_be_visible()
    other.send("Two")
    expect(other.last.get_by_role("alert")).to_contain_text("blue.png is not stored")
    assert other.bodies("/api/chat") == []

    bring(text, "0 messages and 1 picture.")
    expect(other.pictures).to_have_count(2)
    with other.saying("Second"):
        other.button("Try again").click()
        expect(other.replies).to_have_text(["First", "Second"])
    assert other.sent_pictures[0] == seer.sent_pictures[0]
