"""Works on backlogs in the console, and checks each result with the command line."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode, urlparse

from playwright.sync_api import expect, sync_playwright
from proton import Message
from proton.utils import BlockingConnection

BINARY, ADMIN, SERVER, HOST = sys.argv[1:]
ADDRESSES = {"MARTLET_ADMIN": ADMIN, "MARTLET_SERVER": SERVER}
HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;#?/<b>"
# Longer than the start of a body that a list gets.
POISON = HOSTILE + " an order that cannot be parsed." * 200 + " The end."


def martlet(*arguments, lines=""):
    command = [BINARY, *arguments]
    return subprocess.check_output(command, env=ADDRESSES, input=lines, text=True)


def ask(*arguments):
    return json.loads(martlet(*arguments, "--json"))


def bodies(queue):
    return [own["body"] for own in ask("queue", "browse", queue, "--limit", "1000")]


def numbers(start, end):
    return [str(number) for number in range(start, end)]


def look(page, name):
    assert page.locator(":is(main, dialog) :is(img, b)").count() == 0
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)


def open_queue(page, name, **terms):
    page.goto(f"http://{ADMIN}/#queue?{urlencode({'name': name, **terms})}")
    expect(page.locator("h1")).to_have_text(f"Queues / {name}")


def listed(page):
    return page.locator("main td code")


def row(page, text):
    return page.locator("main tbody tr", has_text=text)


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def confirm(page, verb, finding, outcome, fields=None):
    dialog = page.get_by_role("dialog", name=verb)
    for label, value in (fields or {}).items():
        dialog.get_by_label(label, exact=True).fill(value)
    expect(dialog.get_by_role("status")).to_contain_text(finding)
    look(page, f"dialog-{verb.lower().replace(' ', '-')}")
    press(dialog, verb)
    expect(page.locator("main")).to_contain_text(outcome)


def dead_letters(page):
    connection = BlockingConnection(f"{HOST}:15672")
    sender, receiver = (
        connection.create_sender("orders"),
        connection.create_receiver("orders"),
    )
    for number, body in enumerate(["a", POISON, "b", "c", b"\xff\x00binary"]):
        properties = {"n": number, HOSTILE: HOSTILE, "big": 2**53 + 1}
        sender.send(
            Message(body, durable=True, id=f"order-{number}", properties=properties)
        )
        receiver.receive()
        receiver.reject()
    connection.close()

    page.goto(f"http://{ADMIN}/")
    warning = page.locator(".note", has_text="holds dead letters: 5")
    expect(warning).to_be_visible()
    look(page, "overview-dead-letters")
    warning.get_by_role("link").click()
    expect(listed(page)).to_have_count(5)
    look(page, "dead-letters")
    page.get_by_label("Selector").fill("DeadLetterQueue = 'orders' AND n = 1")
    press(page, "Browse")
    expect(listed(page)).to_have_count(1)
    press(row(page, "cannot be parsed"), "Read")
    reader = page.get_by_role("dialog", name="Message")
    expect(reader.locator("pre")).to_have_text(POISON)
    for text in ["A dead letter from orders", "rejected", "order-1", str(2**53 + 1)]:
        expect(reader).to_contain_text(text)
    look(page, "reader")
    press(reader, "Redrive")
    confirm(page, "Redrive", "1 message would be sent back", "Messages sent back: 1.")
    expect(page.get_by_text("There is no waiting message to show.")).to_be_visible()
    assert martlet("sub", "--queue", "orders", "--count", "1") == POISON + "\n"

    page.get_by_label("Selector").fill("")
    press(page, "Browse")
    press(row(page, "base64"), "Read")
    expect(reader.locator("pre")).to_contain_text("ff 00 62 69")
    look(page, "reader-binary")
    with page.expect_download() as download:
        press(reader, "Save the body")
    assert Path(download.value.path()).read_bytes() == b"\xff\x00binary"
    press(reader, "Close")
    for index in [0, 2]:
        page.get_by_label("Choose this message").nth(index).check()
    press(page, "Redrive")
    confirm(page, "Redrive", "2 messages would be", "Messages sent back: 2.")
    assert bodies("orders") == ["a", "c"]
    expect(listed(page)).to_have_count(2)
    martlet("pub", "--queue", "routerdlq", "from nowhere")
    press(page, "Redrive")
    confirm(page, "Redrive", "1 message would stay", "1 message stayed")
    assert bodies("routerdlq") == ["from nowhere"] and len(bodies("orders")) == 4
    open_queue(page, "orders")
    attributes = page.locator("section", has_text="Attributes")
    expect(attributes).to_contain_text("consumer-modeactivestandby")
    expect(attributes).to_contain_text("redelivery-delay30 s")


def paging(page):
    for region, start, end in [("eu", 0, 30), ("us", 30, 45)]:
        lines = "\n".join(numbers(start, end))
        martlet("pub", "--queue", "work", "--property", f"region={region}", lines=lines)
    open_queue(page, "work")
    expect(listed(page)).to_have_text(numbers(0, 20))
    look(page, "backlog")
    for button, start, end in [
        ("Next", 20, 40),
        ("Next", 40, 45),
        ("Previous", 20, 40),
    ]:
        press(page, button)
        expect(listed(page)).to_have_text(numbers(start, end))
    for age, shown in [
        ("soon", "such as 90s"),
        ("2h", "There is no waiting message to show."),
    ]:
        page.get_by_label("Older than").fill(age)
        press(page, "Browse")
        expect(page.locator("main")).to_contain_text(shown)
    page.get_by_label("Older than").fill("")


def moving(page):
    # The selector counts although the list has not been read with it.
    page.get_by_label("Selector").fill("region = 'us'")
    press(page, "Move")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("To", exact=True).fill("nowhere")
    expect(dialog.locator(".note.bad")).to_contain_text("nowhere")
    expect(dialog.get_by_role("button", name="Move")).to_be_disabled()
    fields = {"To": "spare", "Only the first": "10"}
    confirm(page, "Move", "10 messages would be moved", "moved to spare: 10.", fields)
    expect(listed(page)).to_have_text(numbers(40, 45))
    page.get_by_label("Choose the whole page").check()
    press(page, "Copy")
    confirm(page, "Copy", "5 messages", "copied to spare: 5.", {"To": "spare"})
    assert bodies("spare") == numbers(30, 45)
    press(page, "Purge")
    expect(dialog).to_contain_text("5 messages would be purged")
    page.keyboard.press("Escape")
    assert len(bodies("work")) == 35
    press(page, "Purge")
    confirm(page, "Purge", "5 messages would be purged", "Messages purged: 5.")
    assert bodies("work") == numbers(0, 30)

    press(page, "Pause delivery")
    press(dialog, "Pause delivery")
    expect(page.get_by_text("Delivery is paused.")).to_be_visible()
    assert "paused: work" in martlet("status")
    page.goto(f"http://{ADMIN}/#overview")
    expect(page.get_by_text("work is paused, with 30 messages.")).to_be_visible()
    page.goto(f"http://{ADMIN}/#queues")
    expect(row(page, "work")).to_contain_text("paused")
    look(page, "queues-paused")
    open_queue(page, "work")
    press(page, "Resume delivery")
    expect(page.get_by_text("Delivery is paused.")).to_be_hidden()
    assert martlet("sub", "--queue", "work", "--count", "1") == "0\n"


def files(page):
    def export():
        press(page, "Export")
        with page.expect_download() as download:
            press(page.get_by_role("dialog"), "Export")
        return Path(download.value.path()).read_bytes()

    open_queue(page, "spare")
    whole = export()
    page.get_by_label("Choose this message").nth(1).check()
    assert export() == whole.splitlines(keepends=True)[1]
    press(page, "Import")
    dialog = page.get_by_role("dialog")
    for content, finding in [(whole + b"{", "line 16"), (whole, "15 messages would")]:
        file = {"name": "spare.jsonl", "mimeType": "text/plain", "buffer": content}
        dialog.get_by_label("File").set_input_files(file)
        expect(dialog).to_contain_text(finding)
    confirm(page, "Import", "would be imported", "Messages imported: 15.")
    assert bodies("spare") == numbers(30, 45) * 2


def other_kinds(page):
    session = f"{HOSTILE}$mqtt"
    martlet("durable", "create", session, "--filter", "prices/#")
    martlet("pub", "prices.tea", lines="3\n4")
    open_queue(page, "rt$shop2", root="prices")
    expect(listed(page)).to_have_text(["3", "4"])
    look(page, "lane")
    press(listed(page).first.locator("xpath=ancestor::tr"), "Read")
    press(page.get_by_role("dialog"), "Move")
    confirm(page, "Move", "1 message would", "moved to", {"To": session})
    assert bodies("rt$shop2") == ["4"]
    open_queue(page, session)
    expect(listed(page)).to_have_text(["3", "4", "3"])
    press(page, "Purge")
    confirm(page, "Purge", "3 messages would", "Messages purged: 3.")


def scheduled(page):
    later = ["pub", "--delay", "3h"]
    martlet(*later, "--queue", "work", lines="\n".join(numbers(0, 25)))
    martlet(*later, "news.eu", HOSTILE)
    page.get_by_role("navigation").get_by_role("link", name="Scheduled").click()
    expect(page.get_by_text("26 messages on this router")).to_be_visible()
    expect(listed(page)).to_have_text(numbers(0, 20))
    press(page, "Next")
    expect(listed(page)).to_have_text([*numbers(20, 25), HOSTILE])
    look(page, "scheduled")
    press(row(page, "topic news.eu"), "Cancel")
    confirm(page, "Cancel delivery", "1 message would", "Messages cancelled: 1.")
    expect(listed(page)).to_have_text(numbers(20, 25))
    martlet(*later, "news.eu", "stays")
    page.get_by_label("Queue", exact=True).fill("work")
    press(page, "Cancel all that match")
    confirm(page, "Cancel delivery", "25 messages would", "Messages cancelled: 25.")
    assert ask("status")["scheduled"] == 1


def clients(page):
    command = [BINARY, "sub", "quiet", "--durable", "d", "--client-id", HOSTILE]
    consumer = subprocess.Popen(command, env=ADDRESSES, stderr=subprocess.PIPE)
    try:
        assert b"subscribed" in consumer.stderr.readline()
        page.get_by_role("navigation").get_by_role("link", name="Clients").click()
        expect(row(page, "gRPC").get_by_role("link")).to_have_count(2)
        expect(row(page, "gRPC")).to_contain_text("0 unacked, 0 a second")
        look(page, "clients-consumers")
        press(row(page, "gRPC"), "Disconnect")
        page.get_by_label("Reason").fill("it is stuck")
        look(page, "dialog-disconnect")
        page.keyboard.press("Enter")
        expect(page.get_by_text("No client is connected.")).to_be_visible()
        assert b"administrator: it is stuck" in consumer.communicate(timeout=60)[1]
    finally:
        consumer.kill()


def long_operation(page):
    """The router's answers are made up here, since a real move could end at any moment."""
    move = {
        "id": "7",
        "kind": "move",
        "queue": "work",
        "to": "spare",
        "dry_run": False,
        "state": "running",
        "count": 250_000,
        "total": 1_000_000,
        "left": [],
        "error": None,
    }

    def answer(route):
        if route.request.method == "DELETE":
            move["state"] = "stopped"
        route.fulfill(json=move if "operations/7" in route.request.url else [move])

    page.route(re.compile("/api/v1/operations"), answer)
    open_queue(page, "work")
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "250000")
    look(page, "progress")
    press(page, "Stop")
    expect(
        page.get_by_text("Stopped. Messages moved to spare: 250,000.")
    ).to_be_visible()
    expect(page.get_by_role("progressbar")).to_be_hidden()


def main():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--no-proxy-server"]
        )
        page = browser.new_page(viewport={"width": 1360, "height": 800})
        if folder := os.environ.get("CONSOLE_FILES"):
            page.route(
                "**/console/*",
                lambda route: route.fulfill(
                    path=Path(folder) / Path(urlparse(route.request.url).path).name
                ),
            )
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog.message))
        page.on(
            "console",
            lambda line: "Failed to load" in line.text or problems.append(line.text),
        )
        stages = [dead_letters, paging, moving, files, other_kinds, scheduled]
        try:
            for stage in [*stages, clients, long_operation]:
                stage(page)
                print(f"{stage.__name__} done", file=sys.stderr, flush=True)
        finally:
            look(page, "last")
            print(problems, file=sys.stderr)
        assert not problems


main()
