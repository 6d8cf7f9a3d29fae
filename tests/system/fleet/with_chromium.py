"""Drives the console of a head office, whose login is in the environment."""

import os
import re
import shutil
import sys
import time
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

HOME = f"https://{os.environ['MARTLET_ADMIN']}"
HOSTILE = "<img src=x onerror=alert(1)>"


def look(page, name):
    assert page.locator("main img").count() == 0
    if folder := os.environ.get("SCREENSHOTS"):
        page.wait_for_timeout(2500)
        page.screenshot(path=Path(folder) / f"{name}.png")


def go(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def names(page):
    return page.locator("tbody tr td:first-child")


def fleet(page):
    expect(page.locator(".plot canvas")).to_have_count(4)
    expect(page.locator(".u-legend").nth(1)).to_contain_text(re.compile(r"Depth\d"))
    go(page, "Fleet")
    expect(names(page)).to_have_text(["shop10", "shop2", "hq", "north", "shop1"])
    look(page, "fleet")
    page.get_by_role("button", name="Router", exact=True).click()
    expect(names(page)).to_have_text(["hq", "north", "shop1", "shop2", "shop10"])
    page.get_by_role("button", name="Backlog").click()
    expect(names(page).first).to_have_text("shop2")
    page.get_by_label("Name, hub").fill("SHOP2")
    expect(names(page)).to_have_text(["shop2"])


def trimming(page):
    page.get_by_role("link", name="500", exact=True).click()
    expect(page.locator(".whoami")).to_have_text("Routershop2through hq")
    expect(page.locator("h1")).to_have_text("Queues / orders")
    expect(page.locator("td code").first).to_have_text("1")
    look(page, "remote-queue")
    page.get_by_role("button", name="Purge").click()
    page.get_by_role("dialog").get_by_role("button", name="Purge").click()
    expect(page.get_by_text("Messages purged: 500.")).to_be_visible()


def audit(page):
    go(page, "Audit")
    first = page.locator("tbody tr").first
    expect(first).to_contain_text(re.compile("admin.*through hq.*orders/purge.*done"))
    page.get_by_label("Go to a router").fill("shop10")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("there is no route to it")
    page.get_by_role("link", name="hq", exact=True).click()
    expect(page.locator(".whoami strong")).to_have_text("hq")
    page.request.delete(f"{HOME}/api/v1/queues/{HOSTILE}")
    go(page, "Audit")
    expect(first).to_contain_text(HOSTILE)
    look(page, "audit")
    page.get_by_label("Any text").fill("purge")
    expect(first).to_contain_text(re.compile("admin.*orders/purge on shop2.*done"))
    page.get_by_label("Outcome").select_option("refused")
    expect(page.get_by_text("No record fits.")).to_be_visible()


def made_up(status, hubs, shops):
    """The status of a head office with so many hubs, and so many shops behind each."""
    model, routers = status["routers"][0], []
    for hub in (f"hub{number}" for number in range(hubs)):
        routers.append(model | {"name": hub, "route": [hub]})
        for shop in (f"{hub}-shop{number}" for number in range(shops)):
            is_down = shop in ("hub0-shop3", "hub1-shop5") or hub == "hub7"
            routers.append(
                model
                | {
                    "name": shop,
                    "route": None if is_down else [hub, shop],
                    "last_route": [hub, shop],
                    "unreachable_since_ms": time.time() * 1000 if is_down else None,
                    "depth": 52_000 if shop == "hub2-shop1" else 0,
                }
            )
    links = [status["links"][0] | {"router": f"hub{n}"} for n in range(hubs)]
    return status | {"routers": routers, "links": links, "distant_links": []}


def large_maps(page):
    status = page.request.get(f"{HOME}/api/v1/status").json()
    go(page, "Network")
    shown = {}
    page.route("**/api/v1/status*", lambda route: route.fulfill(json=shown))
    for hubs, shops in [(3, 19), (9, 110)]:
        shown.update(made_up(status, hubs, shops))
        expect(page.locator(".map circle")).to_have_count(hubs * shops)
        expect(page.locator(".map text.name")).to_have_count(1 + hubs)
        expect(page.locator(".map text.bad").first).to_have_text(
            "hub0-shop3: unreachable"
        )
        look(page, f"map-{1 + hubs + hubs * shops}")
        boxes = [own.bounding_box() for own in page.locator(".map rect").all()]
        for index, a in enumerate(boxes):
            assert a["width"] >= 130, "the text would be too small to read"
            for b in boxes[:index]:
                assert (
                    max(a["x"], b["x"]) > min(a["x"] + a["width"], b["x"] + b["width"])
                ) or (
                    max(a["y"], b["y"])
                    > min(a["y"] + a["height"], b["y"] + b["height"])
                ), "two boxes overlap"
    page.get_by_label("Find a router").fill("hub4-shop77")
    found = page.locator(".map .found")
    expect(found).to_contain_text("hub4-shop77")
    expect(found).to_be_in_viewport(ratio=1)
    look(page, "map-found")
    width = found.bounding_box()["width"]
    page.get_by_role("button", name="Zoom in").click()
    assert found.bounding_box()["width"] > 1.4 * width
    page.unroute_all(behavior="ignoreErrors")


def main():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--no-proxy-server"]
        )
        page = browser.new_page(
            http_credentials={
                "username": "admin",
                "password": os.environ["MARTLET_PASSWORD"],
            },
            ignore_https_errors=True,
            viewport={"width": 1360, "height": 900},
        )
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog.message))
        page.on(
            "console",
            lambda line: "Failed to load" in line.text or problems.append(line.text),
        )
        try:
            page.goto(HOME)
            for stage in [fleet, trimming, audit, large_maps]:
                stage(page)
                print(f"{stage.__name__} done", file=sys.stderr, flush=True)
        finally:
            print(problems, file=sys.stderr)
        assert not problems


main()
