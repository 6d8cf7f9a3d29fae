"""Drives the console. console.rs starts the routers, and stops them when this says so."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import Locator, Page, expect, sync_playwright

BINARY, ADMIN, SERVER, OTHER_ADMIN = sys.argv[1:]
HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;#?/<b>"
LOGIN = {
    "MARTLET_ADMIN": ADMIN,
    "MARTLET_SERVER": SERVER,
    "MARTLET_USER": "root",
    "MARTLET_PASSWORD": "root-pw",
}


def martlet(*arguments: str) -> None:
    subprocess.run(
        [BINARY, *arguments], env=LOGIN, check=True, stderr=subprocess.DEVNULL
    )


def say(stage: str) -> None:
    print(stage, file=sys.stderr, flush=True)


def look(page: Page, name: str, seconds: int = 0) -> None:
    assert page.locator("main img, main b").count() == 0
    if folder := os.environ.get("SCREENSHOTS"):
        page.wait_for_timeout(1000 * seconds)
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)


def go(page: Page, name: str) -> None:
    page.get_by_role("navigation").get_by_role("link", name=name).press("Enter")
    expect(page.locator("main")).to_be_focused()


def row(page: Page, text: str) -> Locator:
    return page.locator("tbody tr", has_text=text).first


def card(page: Page, title: str) -> Locator:
    return page.locator("section", has=page.get_by_role("heading", name=title))


def network(page: Page) -> None:
    go(page, "Network")
    expect(page.locator(".map text.name")).to_have_text(["east", "north", "west"])
    expect(page.locator(".map line.good")).to_have_count(2)
    expect(page.locator(".map line.plain")).to_have_count(1)
    expect(page.locator(".map")).to_contain_text(": leader")
    look(page, "network", 3)


def tree(page: Page) -> None:
    go(page, "Topics")
    look(page, "topics-base", 2)
    page.get_by_role("link", name=HOSTILE, exact=True).click()
    expect(page.locator("h1")).to_have_text(f"Topics / {HOSTILE}")
    expect(card(page, "Subscribers")).to_contain_text(f"{HOSTILE}$d")
    go(page, "Topics")
    page.get_by_role("link", name="prices", exact=True).click()
    expect(page.get_by_text("And 9,950 more.")).to_be_visible()
    page.get_by_label("Filter").fill("09999")
    expect(card(page, "Below this node").locator("tbody tr")).to_have_count(1)
    page.goto(f"http://{ADMIN}/#topics?topic=sales.usa")
    expect(row(page, "DEFPSIST")).to_have_text("DEFPSISTYESSALES")
    expect(row(page, "DEFPRTY")).to_have_text("DEFPRTY5set here")
    rights = card(page, "Accumulated authorities").locator("tr", has_text="alice")
    expect(rights).to_have_text(["alice userpub sub SALES", "alice userpub USA"])
    look(page, "topics")


def queues(page: Page) -> None:
    go(page, "Queues")
    expect(page.locator("tbody tr")).to_have_count(50)
    look(page, "queues")
    page.get_by_label("Name or topic").fill("TILL-")
    expect(page.get_by_text("1 to 50 of 10,000")).to_be_visible()
    page.get_by_role("button", name="Next").press("Enter")
    expect(page.locator("tbody tr").first).to_contain_text("till-00050$prices")
    expect(page.get_by_role("button", name="Next")).to_be_focused()
    page.get_by_label("Name or topic").fill("nothing is called this")
    expect(page.get_by_text("No queue fits that search.")).to_be_visible()
    page.get_by_label("Name or topic").fill("<img")
    page.get_by_role("link", name=f"{HOSTILE}$d").press("Enter")
    page.get_by_label("Selector").fill("((")
    page.get_by_label("Selector").press("Enter")
    expect(card(page, "Messages").first.locator(".note.bad")).to_be_visible()
    page.get_by_label("Selector").fill("")
    page.get_by_label("Selector").press("Enter")
    expect(page.locator("td code")).to_have_text(f"{HOSTILE}\\u{{202e}}")
    look(page, "queue", 4)
    page.get_by_role("button", name="Purge").press("Enter")
    look(page, "confirm")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Purge").press("Enter")
    page.get_by_role("dialog").get_by_role("button", name="Purge").click()
    expect(page.get_by_text("Messages purged: 1.")).to_be_visible()
    expect(card(page, "Dropped")).to_contain_text("purged1")
    page.get_by_role("button", name="Delete").click()
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.get_by_text("There is no such queue.")).to_be_visible()


def forms(page: Page) -> None:
    go(page, "Clients")
    expect(row(page, HOSTILE)).to_contain_text("rootgRPC")
    look(page, "clients")
    go(page, "Publish and watch")
    page.get_by_label("Pattern").fill("news.%")
    page.get_by_label("Pattern").press("Enter")
    expect(page.get_by_text("Watching news.%")).to_be_visible()
    page.get_by_label("Topic").fill(f"news.{HOSTILE}")
    page.get_by_label("Body").fill(HOSTILE)
    page.get_by_label("Properties").fill("{")
    page.get_by_role("button", name="Publish").click()
    expect(page.get_by_text("the properties are not JSON")).to_be_visible()
    page.get_by_label("Properties").fill('{"<b>": 1}')
    page.get_by_role("button", name="Publish").click()
    expect(row(page, "news.")).to_contain_text(f"news.{HOSTILE}{HOSTILE}<b>=1")
    look(page, "messages")
    go(page, "Trace and explain")
    page.get_by_label("Topic", exact=True).fill("orders.eu")
    page.get_by_role("button", name="Trace").click()
    expect(row(page, "north")).to_contain_text("northyes")
    page.get_by_label("dots or slashes").fill("sales/usa")
    page.get_by_label("User").fill("alice")
    page.get_by_label("User").press("Enter")
    expect(page.locator("main .note.bad")).to_contain_text("not authorized")
    look(page, "diagnose")


def failures(page: Page) -> None:
    go(page, "Overview")
    expect(page.locator(".tile", has_text="Published")).to_contain_text(
        re.compile("second[1-9]")
    )
    look(page, "overview")
    say("stop north")
    expect(page.get_by_text("The router north is unreachable")).to_be_visible()
    look(page, "overview-trouble", 4)
    go(page, "Network")
    # West's link to north is red too, if the last route to north was through west.
    expect(page.locator(".map line.bad").first).to_be_attached()
    expect(page.locator(".map line.good")).to_have_count(1)
    look(page, "network-trouble", 3)
    say("stop east")
    expect(page.get_by_role("alert")).to_contain_text("the router does not answer")
    look(page, "offline")
    page.goto(f"http://{OTHER_ADMIN}/#clients")
    expect(page.get_by_text("No client is connected.")).to_be_visible()


def main() -> None:
    martlet("durable", "create", f"{HOSTILE}$d", "--topic", HOSTILE)
    martlet("pub", HOSTILE, f"{HOSTILE}\u202e")
    # It ends by itself when its router or this script does.
    numbers = subprocess.Popen(
        ["sh", "-c", "while seq 40; do sleep 0.1; done"], stdout=subprocess.PIPE
    )
    load = subprocess.Popen(
        [BINARY, "pub", "orders.eu", "--client-id", HOSTILE],
        env=LOGIN,
        stdin=numbers.stdout,
    )
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--no-proxy-server"]
        )
        page = browser.new_page(
            http_credentials={"username": "root", "password": "root-pw"},
            viewport={"width": 1360, "height": 800},
        )
        problems: list[object] = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog.message))
        page.on(
            "console",
            lambda line: "Failed to load" in line.text or problems.append(line.text),
        )
        try:
            page.goto(f"http://{ADMIN}/")
            for stage in [network, tree, queues, forms, failures]:
                stage(page)
                say(f"{stage.__name__} done")
        finally:
            for process in [load, numbers]:
                process.kill()
            print(problems, file=sys.stderr)
        assert not problems


main()
