"""Chatting, in a browser."""

import re

import pytest
from page_texts import CODE, LONG, MARKUP, MARKUP_LINKS
from page_visits import PHONE, expect
from server_process import eventually

pytestmark = pytest.mark.full

COUNTING = " ".join(map(str, range(100)))


def test_a_reply_is_the_servers_own_with_its_speed_and_context(tab, server):
    tab.set({"System prompt": "Be brief.", "Temperature": "0", "Longest reply": "24", "Top-p": "7"})
    tab.send("Hello")
    tab.wait_for_end()
    [body] = tab.bodies("/api/chat")
    assert (tab.sent, body["options"]) == (
        ["Be brief.", "Hello"],
        {"temperature": 0, "num_predict": 24},
    )
    again = server.ollama.chat("chat", body["messages"], options=body["options"])
    expect(tab.last.locator(".facts")).to_have_text(
        re.compile(rf"[\d.]+ tokens/s{again.eval_count} tokens")
    )
    used = again.prompt_eval_count + again.eval_count
    expect(tab.page.locator("#context")).to_have_text(f"{used} of 32,768 tokens of context")
    expect(tab.last).to_contain_text("Cut off at the length limit")
    tab.ask("More", "Fine")
    assert tab.sent == ["Be brief.", "Hello", again.message.content, "More"]


def test_markdown_is_shown_as_it_grows_and_only_its_end_is_sent(tab, server):
    with tab.saying(LONG):
        with server.holding(0):
            tab.send("Plan")
            expect(tab.last).to_contain_text("Reading…")
            [hold] = server.hooks.folder.glob("hold-*")
            for steps in range(100, len(LONG), 100):
                # The hold moves on in small steps, as a slow model would.
                (draft := hold.with_name("next")).write_text(str(steps))
                with tab.page.expect_response("**/page/render"):
                    draft.replace(hold)
            expect(tab.last.locator("td", has_text="row 50")).to_be_visible()
            expect(tab.last.locator("figure code")).to_have_count(2)
            assert tab.last.locator("figure code").first.text_content() == CODE
            expect(tab.last.locator("ol").first.locator("> li")).to_have_count(30)
            expect(tab.last.locator("table")).to_have_count(1)
        tab.wait_for_end()
    expect(tab.last.get_by_text("The end.")).to_be_in_viewport()
    growing = [len(body["text"]) for body in tab.bodies("/page/render") if "is_growing" in body]
    assert max(growing) < len(LONG) / 3
    plain, keyword = (tab.last.locator(each).first for each in ("pre code", ".keyword"))
    colour = "element => getComputedStyle(element).color"
    assert keyword.evaluate(colour) != plain.evaluate(colour)


def test_reading_further_up_is_not_disturbed(tab, server):
    with tab.saying(LONG):
        with server.holding(LONG.index("Step 7")):
            tab.send("Plan")
            expect(tab.last.get_by_text("Step 5")).to_be_in_viewport()
            tab.page.mouse.move(700, 300)
            tab.page.mouse.wheel(0, -10_000)
            expect(tab.questions).to_be_in_viewport()
        expect(tab.last.get_by_text("The end.")).to_be_attached()
    expect(tab.questions).to_be_in_viewport()
    tab.button("Go to the end").click()
    expect(tab.last.get_by_text("The end.")).to_be_in_viewport()


def test_code_and_replies_can_be_copied(tab):
    tab.ask("Code", reply := f"Here:\n\n```python\n{CODE}```")
    expect(tab.last.locator(".name", has_text="f19")).to_be_attached()
    tab.button("Copy code").click()
    assert tab.pasted() == CODE.removesuffix("\n")
    tab.draft.clear()
    tab.button("Copy reply").click()
    assert tab.pasted() == reply


def test_text_stays_text(tab):
    tab.ask(MARKUP, MARKUP)
    expect(tab.last.locator("figure")).to_contain_text("</code></pre><i>still code</i>")
    expect(tab.replies).to_contain_text('<script>document.title = "ran"</script>')
    assert tab.questions.text_content() == MARKUP.rstrip()
    expect(tab.page.locator(":is(#thread, #chats) :is(script, img, b, i)")).to_have_count(0)
    links = tab.last.get_by_role("link").all()
    assert [link.get_attribute("href") for link in links] == MARKUP_LINKS
    assert {link.get_attribute("rel") for link in links} == {"noopener noreferrer"}
    assert tab.page.title().startswith("<script>")


def test_reasoning_is_folded_and_can_be_switched_off(tab):
    tab.choose("thinker")
    tab.ask("Sum?", "I add **both**.</think>Four.")
    expect(tab.replies).to_have_text("Four.")
    expect(tab.last.get_by_text("both")).to_be_hidden()
    tab.last.get_by_text("Thought for").click()
    expect(tab.last.locator("details strong")).to_have_text("both")
    tab.button("Settings").click()
    tab.page.get_by_label("Reasoning").select_option("Off")
    tab.page.keyboard.press("Escape")
    tab.ask("Again?", "Five.")
    expect(tab.replies).to_have_text(["Four.", "Five."])
    expect(tab.last.locator("details")).to_be_hidden()


def test_a_reply_can_be_stopped_and_continued(tab, server):
    with tab.stalling(COUNTING, 30):
        tab.send("Count")
        expect(tab.replies).to_contain_text("0 1 2 3 4 5")
        tab.button("Stop").click()
        expect(tab.last).to_contain_text("Stopped")
        eventually(lambda: server.health()["tasks"] == 0)
    with tab.saying("and so on"):
        tab.button("Continue").click()
        expect(tab.last).to_contain_text("tokens/s")
    question, begun = tab.sent
    assert (question, COUNTING.startswith(begun)) == ("Count", True)
    expect(tab.replies).to_have_text(begun + "and so on")


def test_a_retry_and_an_edit_keep_what_they_replace(tab):
    tab.ask("One", "First")
    tab.ask("Two", "Second")
    with tab.saying("Other"):
        tab.last.get_by_label("Retry").click()
        expect(tab.replies).to_have_text(["First", "Other"])
        tab.wait_for_end()
    assert tab.sent == ["One", "First", "Two"]
    with tab.saying("Edited"):
        tab.button("Edit").first.click()
        tab.page.get_by_label("Edited message").fill("Uno")
        tab.page.keyboard.press("Enter")
        expect(tab.replies).to_have_text(["Edited"])
        tab.wait_for_end()
    assert tab.sent == ["Uno"]
    tab.page.reload()
    tab.button("Previous version").click()
    expect(tab.replies).to_have_text(["First", "Other"])
    tab.last.get_by_label("Previous version").click()
    expect(tab.replies).to_have_text(["First", "Second"])


def test_a_full_context_is_explained_and_old_turns_go_only_when_asked(tab):
    tab.choose("short")
    tab.ask("1" * 150, "First")
    tab.ask("2" * 150, "Never")
    expect(tab.last.get_by_role("alert")).to_contain_text("256")
    with tab.saying("Second"):
        tab.button("Leave out the oldest turns").click()
        expect(tab.replies).to_have_text(["First", "Second"])


def test_the_keyboard_is_enough(tab):
    keys = tab.page.keyboard
    expect(tab.page.locator("#model")).to_contain_text("chat")
    with tab.stalling(COUNTING, 10):
        for key in ("a", "Shift+Enter", "b", "Enter"):
            keys.press(key)
        expect(tab.replies).to_contain_text("0 1")
        keys.press("Escape")
        tab.wait_for_end()
    assert tab.sent == ["a\nb"]
    keys.press("ArrowUp")
    expect(tab.page.get_by_label("Edited message")).to_be_focused()
    keys.press("Escape")
    keys.press("ControlOrMeta+Shift+O")
    expect(tab.page.get_by_role("heading", name="What shall we work on?")).to_be_visible()
    for key in ("ControlOrMeta+.", "ArrowDown", "Enter"):
        keys.press(key)
    expect(tab.page.locator("#model")).to_contain_text("short")
    for key in ("ControlOrMeta+k", "b", "Enter"):
        keys.press(key)
    expect(tab.questions).to_have_text("a b")


def test_a_phone_has_no_sideways_scrolling_and_a_drawer(visits, server):
    tab = visits.open(server, **PHONE)
    wide = "word" * 60
    tab.ask(wide, f"{wide}\n\n```\n{wide}\n```\n\n|{wide}|\n|-|")
    expect(tab.last.locator("table")).to_be_attached()
    for name in ("html", "#scroller"):
        assert tab.page.locator(name).evaluate("e => e.scrollWidth <= e.clientWidth")
    tab.draft.press("Enter")
    expect(tab.draft).to_have_value("\n")
    expect(tab.titles).to_be_hidden()
    tab.button("Show or hide conversations").tap()
    tab.button("New chat").tap()
    expect(tab.titles).to_be_hidden()
    expect(tab.questions).to_have_count(0)


def test_the_theme_follows_the_system_until_it_is_switched(visits, server):
    tab = visits.open(server, color_scheme="dark")

    def is_dark():
        colour = tab.page.locator("body").evaluate("e => getComputedStyle(e).backgroundColor")
        return int(re.search(r"\d+", colour)[0]) < 128

    assert is_dark()
    tab.button("Switch between light and dark").click()
    tab.page.reload()
    expect(tab.draft).to_be_visible()
    assert not is_dark()
