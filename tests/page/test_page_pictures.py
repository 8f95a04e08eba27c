"""Attaching pictures and chatting about them, in a browser."""

import pytest
from page_pictures import plain, quartered, sent_colours, upload
from page_visits import PHONE, expect
from server_process import serving

from support.pictures import encoded

pytestmark = pytest.mark.full

COPY = """async ({ png, html, text }) => {
    const parts = { "image/png": new Uint8Array(png), "text/html": html, "text/plain": text };
    const blobs = Object.entries(parts).filter(([, part]) => part)
        .map(([type, part]) => [type, new Blob([part], { type })]);
    await navigator.clipboard.write([new ClipboardItem(Object.fromEntries(blobs))]);
}"""


def copy(tab, colour, **texts):
    tab.page.context.grant_permissions(["clipboard-write", "clipboard-read"])
    tab.page.evaluate(COPY, {"png": list(plain(colour)["buffer"]), **texts})


def drag(tab, path, *events):
    tools = tab.page.context.new_cdp_session(tab.page)
    data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
    for event in events:
        tools.send("Input.dispatchDragEvent", {"type": event, "x": 700, "y": 200, "data": data})


def test_pictures_reach_the_model_in_order_and_in_every_later_turn(seer, server):
    seer.attach(plain("red"), plain("lime"), plain("blue"))
    seer.button("Remove lime.png").click()
    seer.ask("Which?", "Both")
    expect(seer.pictures).to_have_count(2)
    expect(seer.attached).to_have_count(0)
    first = seer.sent_pictures[0]
    seer.attach(plain("yellow"))
    seer.ask("", "Another")
    assert seer.sent == ["Which?", "Both", ""]
    assert sent_colours(seer) == [["red", "blue"], [], ["yellow"]]
    assert seer.sent_pictures[0] == first

    messages = seer.bodies("/api/chat")[-1]["messages"]
    with seer.saying("Another"):
        seen = server.ollama.chat("seer", messages)
        unseen = server.ollama.chat("seer", [each | {"images": []} for each in messages])
    assert seen.prompt_eval_count > unseen.prompt_eval_count
    used = seen.prompt_eval_count + seen.eval_count
    expect(seer.page.locator("#context")).to_contain_text(f"{used:,} of")


def test_a_picture_alone_names_its_conversation_and_an_opener_takes_it_along(seer):
    seer.attach(plain("red"))
    seer.ask("", "Red")
    expect(seer.titles).to_have_text(["red.png"])
    seer.button("New chat").click()
    expect(seer.replies).to_have_count(0)
    seer.attach(plain("blue"))
    with seer.saying("Blue"):
        seer.button("Describe what you see.").click()
        expect(seer.replies).to_have_text("Blue")
    assert (seer.sent, sent_colours(seer)) == (["Describe what you see."], [["blue"]])


def test_pasting_and_dropping(seer, tmp_path):
    copy(seer, "red")
    assert seer.pasted() == ""
    copy(seer, "lime", html="<img>", text="https://example.test/lime.png")
    assert seer.pasted() == ""
    # A spreadsheet's cells come with a picture of themselves.
    copy(seer, "yellow", html="<table></table>", text="1 2")
    assert seer.pasted() == "1 2"

    (file := tmp_path / "blue.png").write_bytes(plain("blue")["buffer"])
    hint = seer.page.get_by_text("Drop pictures")
    drag(seer, file, "dragEnter", "dragOver")
    expect(hint).to_be_visible()
    drag(seer, file, "dragEnter", "dragOver", "drop")
    expect(hint).to_be_hidden()
    drag(seer, tmp_path, "dragEnter", "dragOver", "drop")
    expect(seer.page.locator(".refusals")).to_contain_text(tmp_path.name)
    seer.ask("These", "Yes")
    assert sent_colours(seer) == [["red", "lime", "blue"]]


def test_a_retry_and_an_edit_keep_the_pictures_of_each_version(seer):
    seer.attach(plain("red"), plain("lime"))
    seer.ask("One", "First")
    with seer.saying("Again"):
        seer.button("Retry").click()
        expect(seer.replies).to_have_text("Again")
        seer.wait_for_end()
    assert sent_colours(seer) == [["red", "lime"]]

    seer.button("Edit").click()
    seer.button("Remove lime.png").click()
    seer.button("Cancel").click()
    seer.button("Edit").click()
    seer.button("Remove red.png").click()
    seer.give("Add pictures", plain("blue"))
    copy(seer, "yellow")
    seer.page.get_by_label("Edited message").press("ControlOrMeta+V")
    expect(seer.page.locator(".editor .picture")).to_have_count(3)
    with seer.saying("Edited"):
        seer.page.keyboard.press("Enter")
        expect(seer.replies).to_have_text("Edited")
        seer.wait_for_end()
    assert sent_colours(seer) == [["lime", "blue", "yellow"]]

    seer.page.reload()
    seer.button("Previous version").click()
    expect(seer.replies).to_have_text("Again")
    seer.ask("Two", "Second")
    assert sent_colours(seer) == [["red", "lime"], [], []]


def test_a_model_that_cannot_see_says_so_before_anything_is_sent(tab):
    tab.choose("chat")
    tab.attach(plain("red"))
    tab.draft.fill("What is it?")
    notice = tab.page.get_by_role("alert").filter(has_text="chat cannot see pictures")
    expect(notice).to_be_visible()
    expect(tab.button("Send")).to_be_disabled()
    tab.button("Describe what you see.").click()
    tab.draft.press("Enter")
    expect(tab.button("Choose a model")).to_be_focused()
    assert tab.bodies("/api/chat") == []

    tab.page.keyboard.press("Enter")
    tab.page.locator(".choice", has_text="sees pictures").click()
    expect(notice).to_be_hidden()
    expect(tab.draft).to_have_value("What is it?")
    expect(tab.draft).to_be_focused()
    tab.ask("What is it?", "Red")
    assert sent_colours(tab) == [["red"]]


def test_earlier_pictures_are_left_out_only_when_asked(seer):
    seer.attach(plain("red"))
    seer.ask("One", "First")
    seer.choose("chat")
    refusal = "chat cannot see this conversation's 1 picture."
    expect(seer.page.locator("#sight")).to_contain_text(refusal)
    seer.draft.fill("Two")
    seer.draft.press("Enter")
    seer.button("Retry").click()
    expect(seer.page.locator("#toast")).to_have_text(refusal)
    seer.button("Edit").click()
    seer.page.keyboard.press("Enter")
    expect(seer.page.locator("#toast")).to_contain_text("or remove it")
    seer.button("Cancel").click()
    assert len(seer.bodies("/api/chat")) == 1

    seer.button("Go on without them").click()
    seer.ask("Two", "Second")
    assert seer.sent == ["[1 picture that you cannot see]\n\nOne", "First", "Two"]
    assert sent_colours(seer) == [[], [], []]
    expect(seer.page.locator("#sight")).to_contain_text("without its pictures")
    seer.attach(plain("blue"))
    expect(seer.button("Send")).to_be_disabled()

    seer.choose("seer")
    seer.ask("Three", "Third")
    assert sent_colours(seer) == [["red"], [], [], [], ["blue"]]


def test_a_request_that_is_too_large_is_explained(visits, server, model_path):
    flags = ["--config_file", model_path.with_name("config.json"), "--max_body_bytes", 300]
    with serving(*flags, "--host", "127.0.0.1") as strict:
        tab = visits.open(strict)
        tab.choose("seer")
        tab.attach(plain("red"), plain("blue"))
        tab.send("Both")
        expect(tab.last.get_by_role("alert")).to_contain_text("max_body_bytes")
        expect(tab.last.get_by_role("alert")).to_contain_text("with its pictures")


def test_the_keyboard_and_a_screen_reader_are_enough(seer):
    keys = seer.page.keyboard
    seer.draft.focus()
    with seer.page.expect_file_chooser() as chooser:
        keys.press("ControlOrMeta+u")
    chooser.value.set_files([plain("red"), plain("lime"), plain("blue")])
    expect(seer.page.locator("#announcer")).to_have_text("Attached blue.png")
    expect(seer.page.get_by_role("list", name="Attached pictures").locator("li")).to_have_count(3)
    for key in ("Shift+Tab", "Shift+Tab", "Enter"):
        keys.press(key)
    expect(seer.page.locator("#announcer")).to_have_text("Removed blue.png")
    expect(seer.button("Remove lime.png")).to_be_focused()

    for key in ("Shift+Tab", "Enter"):
        keys.press(key)
    expect(seer.page.get_by_role("dialog", name="lime.png")).to_contain_text("2 of 2")
    keys.press("ArrowRight")
    expect(seer.page.get_by_role("img", name="red.png")).to_be_visible()
    keys.press("Escape")
    expect(seer.button("View lime.png")).to_be_focused()


def test_a_phone_has_no_sideways_scrolling(visits, server):
    tab = visits.open(server, **PHONE)
    tab.choose("seer")
    strip = upload("long" * 50 + ".png", encoded(quartered(2000, 20)))
    tab.attach(strip)
    tab.ask("A strip", "Yes")
    tab.attach(*[plain("red")] * 7)
    tab.ask("Many", "Yes")
    tab.attach(*[plain("blue")] * 7)
    tab.give("Attach pictures", upload("long" * 50 + ".txt", b"Text"))
    expect(tab.page.locator(".refusals")).to_be_visible()
    for name in ("html", "#scroller", "#composer"):
        assert tab.page.locator(name).evaluate("e => e.scrollWidth <= e.clientWidth")
    expect(tab.button("Send")).to_be_in_viewport(ratio=1)
    tab.button("Remove blue.png").last.tap()
    expect(tab.attached).to_have_count(6)
    tab.button(f"View {strip['name']}").tap()
    expect(tab.page.locator("#viewer img")).to_be_in_viewport(ratio=1)
    expect(tab.button("Close")).to_be_in_viewport(ratio=1)
