//! The fleet, the switch, the audit and the map in Chromium.

use super::*;

/// With `SCREENSHOTS=FOLDER`, it saves pictures there.
#[test]
fn an_operator_finds_the_shop_with_a_backlog_trims_it_and_sees_that_in_the_audit() {
    let mut network =
        Network::start(&["hq", "north@hq", "shop1@north", "shop2@north", "shop10@north"], "");
    network.admin("martlet queue create orders --router shop2").success();
    network.spawn_at("shop2", "app", "seq 500 | martlet pub --queue orders").finish().success();
    network.running.remove("shop10");
    let python = repository(".deps/python/bin/python");
    let script = repository("tests/system/fleet/with_chromium.py");
    let browser = network.spawn_at("hq", "admin", &format!("exec {python:?} {script:?}"));
    // Each stage has the harness's patience to itself.
    for stage in ["fleet", "trimming", "audit", "large_maps"] {
        browser.wait_for_log(&format!("{stage} done"));
    }
    browser.finish().success();
}
