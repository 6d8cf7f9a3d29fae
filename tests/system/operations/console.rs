//! The console in Chromium and the OpenAPI document, through the scripts beside this file.

use crate::harness::*;
use crate::replicated::Group;

/// With `SCREENSHOTS=FOLDER`, it saves a picture of each page there.
#[test]
fn the_console_shows_three_live_routers_and_keeps_hostile_names_as_text() {
    let (west, mut north) =
        (Node::new("west").with_durables(&["orders"]).started(), Node::new("north"));
    north = north.with_durables(&["orders"]).dialling(&west).started();
    let users = "<users><user name='root' group='admin' password='root-pw'/><user name='alice' group='sales' password='pw'/></users>";
    let mut east = Group::of(
        [0, 1, 2].map(|_| {
            let mut node = Node::new("east").with_swiftlet(
                "authentication",
                "authentication-enabled='true'",
                users,
            );
            node.environment =
                vec![("MARTLET_USER", "root".into()), ("MARTLET_PASSWORD", "root-pw".into())];
            node.with_queues(&["invoices max-messages='50000'"]).dialling(&west).dialling(&north)
        }),
        "",
        "",
    );
    east = east.started();
    let node = &east.nodes[0];
    let durables = (0..10_000).map(|number| {
        format!("DEFINE SUB('till-{number:05}$prices') TOPICSTR('prices/{number:05}')\n")
    });
    let script = "DEFINE TOPIC(SALES) TOPICSTR('sales') DEFPSIST(YES)\nDEFINE TOPIC(USA) TOPICSTR('sales/usa') DEFPRTY(5)\n\
        SET AUTHREC PROFILE(SALES) OBJTYPE(TOPIC) GROUP('sales') AUTHADD(PUB,SUB)\n\
        SET DENYREC PROFILE(USA) OBJTYPE(TOPIC) PRINCIPAL('alice') AUTHADD(PUB)\n\
        DEFINE SUB('ledger$usa') TOPICSTR('sales/usa/#')\n";
    node.spawn(&["mqsc"], &(script.to_owned() + &durables.collect::<String>())).finish().success();
    node.reaches(&north);

    let mut browser = python();
    browser.arg("tests/system/operations/with_chromium.py").args([
        BINARY,
        &node.admin(),
        &node.server(),
        &west.admin(),
    ]);
    let browser = Process::spawn(&mut browser, b"");
    // Each stage has the harness's patience to itself.
    ["tree done", "queues done", "forms done", "stop north"]
        .iter()
        .for_each(|stage| browser.wait_for_log(stage));
    north.kill();
    browser.wait_for_log("stop east");
    east.nodes[0].kill();
    browser.finish().success();
}

/// With `CONSOLE_FILES=src/admin/console`, the browser takes the scripts and the style from there.
#[test]
fn an_operator_finds_a_dead_letter_reads_it_sends_it_back_and_works_on_backlogs() {
    let queues = ["orders redelivery-delay='30000' consumer-mode='activestandby'", "work", "spare"];
    let node = Node::new("hq")
        .with_mqtt("")
        .with_amqp("")
        .with_topics(super::OFFLINE_SHOP)
        .with_queues(&queues)
        .started();
    let mut browser = python();
    browser.arg("tests/system/operations/with_chromium_backlogs.py");
    let browser =
        Process::spawn(browser.args([BINARY, &node.admin(), &node.server(), &node.host]), b"");
    // Each stage has the harness's patience to itself.
    for stage in ["dead_letters", "paging", "moving", "files", "other_kinds", "scheduled"] {
        browser.wait_for_log(&format!("{stage} done"));
    }
    browser.finish().success();
}

#[test]
fn the_openapi_document_is_valid_and_the_answers_fit_it() {
    let group =
        Group::three(|| Node::new("r").with_amqp("").with_durables(&["t"]).with_queues(&["q"]));
    Process::spawn(
        python().arg("tests/system/operations/with_openapi.py").arg(group.nodes[0].admin()),
        b"",
    )
    .finish()
    .success();
}
