"""Conversations in the browser's storage."""

import random
import string

import pytest
from page_visits import expect

pytestmark = pytest.mark.full

COUNTING = " ".join(map(str, range(100)))


def test_conversations_settings_and_a_draft_outlast_a_reload(tab):
    tab.set({"System prompt": "Be brief."})
    tab.ask("About goats", "They climb.")
    tab.button("New chat").click()
    tab.set({"System prompt": "Be long."})
    tab.ask("About sheep", "They graze.")
    tab.draft.fill("Half a thought")
    tab.page.reload()
    expect(tab.replies).to_have_text("They graze.")
    expect(tab.draft).to_have_value("Half a thought")
    tab.titles.get_by_text("About goats").click()
    expect(tab.replies).to_have_text("They climb.")
    tab.ask("Why?", "Food.")
    assert tab.sent == ["Be brief.", "About goats", "They climb.", "Why?"]


def test_a_reload_in_mid_reply_keeps_what_had_come(tab):
    with tab.stalling(COUNTING, 30):
        tab.send("Count")
        expect(tab.replies).to_contain_text("0 1 2 3 4 5 6 7 8 9 10")
        tab.page.reload()
        expect(tab.replies).to_contain_text("0 1 2 3 4 5 6 7 8 9 10")
        expect(tab.button("Continue")).to_be_visible()


def test_a_tab_that_crashes_in_mid_reply_leaves_one_that_can_be_continued(visits, tab, server):
    with tab.stalling(COUNTING, 30):
        tab.send("Count")
        expect(tab.questions).to_have_count(1)
        other = visits.open(server, tab.page.url, beside=tab)
        expect(other.replies).to_contain_text("0 1 2 3 4 5 6 7 8 9 10")
        # To the other tab, one whose scripts never run again has crashed.
        tools = tab.page.context.new_cdp_session(tab.page)
        tools.send("Emulation.setScriptExecutionDisabled", {"value": True})
        expect(other.button("Continue")).to_be_visible()


def test_a_reply_goes_on_while_another_conversation_is_shown(tab, server):
    with tab.saying(COUNTING):
        with server.holding(30):
            tab.send("Count")
            expect(tab.replies).to_contain_text("0 1")
            tab.button("New chat").click()
            expect(tab.replies).to_have_count(0)
        tab.titles.click()
        expect(tab.replies).to_have_text(COUNTING)
        tab.wait_for_end()


def test_two_tabs_lose_nothing_of_each_others(visits, tab, server):
    tab.ask("One", "First")
    other = visits.open(server, tab.page.url, beside=tab)
    expect(other.replies).to_have_text(["First"])
    other.ask("Two", "Second")
    expect(tab.replies).to_have_text(["First", "Second"])
    with tab.saying("Third"):
        with server.holding(2):
            tab.send("Three")
            expect(other.questions).to_have_count(3)
            other.send("Too soon")
            expect(other.page.get_by_text("Another tab is still writing")).to_be_visible()
            expect(other.draft).to_have_value("Too soon")
        tab.wait_for_end()
    other.button("New chat").click()
    expect(other.replies).to_have_count(0)
    other.ask("Apart", "Alone")
    third = visits.open(server, tab.page.url, beside=tab)
    expect(third.replies).to_have_text(["First", "Second", "Third"])
    expect(third.titles).to_have_text(["Apart", "One"])


def test_full_storage_is_reported_and_what_waited_is_saved_later(visits, server):
    tab = visits.open(server)
    tools = tab.page.context.new_cdp_session(tab.page)
    tools.send("Storage.overrideQuotaForOrigin", {"origin": server.url, "quotaSize": 1})
    question = "".join(random.Random(0).choices(string.ascii_letters, k=3000))
    tab.ask(question, "Kept")
    banner = tab.page.get_by_text("storage is full")
    expect(banner).to_be_visible()
    assert question in tab.downloaded("Export all").path().read_text()

    tab.page.once("dialog", lambda dialog: dialog.accept())
    tab.page.reload()
    expect(tab.replies).to_have_text("Kept")
    expect(banner).to_be_visible()

    tools.send("Storage.overrideQuotaForOrigin", {"origin": server.url})
    tab.ask("Again", "Saved")
    expect(banner).to_be_hidden()
    expect(visits.open(server, tab.page.url, beside=tab).replies).to_have_text(["Kept", "Saved"])


def test_search_rename_delete_and_undo(tab):
    tab.ask("Goats", "They climb (often).")
    tab.button("New chat").click()
    expect(tab.replies).to_have_count(0)
    tab.ask("Sheep", "They graze.")
    search = tab.page.get_by_label("Search conversations")
    search.press_sequentially("CLIMB (")
    expect(tab.titles).to_have_text(["Goats"])
    expect(tab.page.locator("mark")).to_have_text("climb (")
    search.fill("yaks")
    expect(tab.page.get_by_text("No conversation has those words")).to_be_visible()
    search.clear()

    tab.titles.first.hover()
    tab.button("Rename").click()
    tab.page.get_by_label("Title").fill("Wool")
    tab.page.keyboard.press("Enter")
    tab.delete("Goats")
    expect(tab.titles).to_have_text(["Wool"])
    tab.button("Undo").click()
    tab.delete("Wool")
    expect(tab.titles).to_have_text(["Goats"])
    tab.page.reload()
    expect(tab.titles).to_have_text(["Goats"])
    tab.titles.click()
    expect(tab.replies).to_have_text("They climb (often).")


def test_exports_can_be_read_and_imported(visits, tab, server, tmp_path):
    tab.ask("Käse / 乳酪?", "It is **good**.")
    markdown = tab.downloaded("Export this conversation as Markdown").path().read_text("utf-8")
    assert markdown == "# Käse / 乳酪?\n\n## You\n\nKäse / 乳酪?\n\n## chat\n\nIt is **good**.\n"
    exported = tab.downloaded("Export all conversations").path().read_bytes()

    other = visits.open(server)
    files = {
        "cut.json": (exported[:-40], "is damaged"),
        "odd.json": (exported.replace(b'"content"', b'"text"'), "odd.json is not an export"),
        "notepad.json": (b"\xef\xbb\xbf" + exported.replace(b"\n", b"\r\n"), "Added 1 conv"),
        "again.json": (exported, "Added 0 conversations"),
    }
    for name, (content, notice) in files.items():
        (tmp_path / name).write_bytes(content)
        other.give("Import conversations", tmp_path / name)
        expect(other.page.locator("#toast")).to_contain_text(notice)
    other.titles.click()
    expect(other.replies).to_have_text("It is good.")
