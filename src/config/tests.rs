//! Tests of whole files: defaults, diagnostics, overlays and the export.

use std::time::Duration;

use super::*;

fn parse_bytes(xml: &[u8]) -> Result<(Config, Diagnostics), Diagnostics> {
    Config::parse(xml, &|name| (name == "PORT").then(|| "4999".into()))
}

fn parse(xml: &str) -> (Config, Diagnostics) {
    parse_bytes(xml.as_bytes()).unwrap()
}

fn in_swiftlet(name: &str, inside: &str) -> String {
    format!("<router name='r'>\n<swiftlet name='sys${name}'>\n{inside}\n</swiftlet>\n</router>")
}

#[test]
fn an_empty_router_is_safe_by_default() {
    let (config, warnings) = parse("<router name='r'/>");
    assert_eq!(warnings, Diagnostics::default());
    assert!(
        config.store.force_sync
            && config.topics.flow_control
            && config.routing.listeners.is_empty()
    );
    assert_eq!((config.grpc[0].address.as_deref(), config.grpc[0].port), (Some("127.0.0.1"), 4300));
}

#[test]
fn every_way_of_saving_a_file_reads_the_same() {
    let text = |encoding: &str| {
        let topics = in_swiftlet("topicmanager", "<topics><topic name='café'/></topics>");
        format!("<?xml version='1.0' encoding='{encoding}'?>\n{topics}")
    };
    let utf16 = |text: String, order: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}").encode_utf16().flat_map(order).collect::<Vec<u8>>()
    };
    let plain = parse(&text("UTF-8"));
    assert_eq!(plain.0.topics.topics.keys().next().unwrap().to_string(), "café");
    for (index, bytes) in [
        format!("\u{feff}{}", text("UTF-8")).into_bytes(),
        text("UTF-8").replace('\n', "\r\n").into_bytes(),
        utf16(text("UTF-16"), u16::to_le_bytes),
        utf16(text("UTF-16"), u16::to_be_bytes),
        utf16(text("UTF-8"), u16::to_le_bytes),
        text("ISO-8859-1").chars().map(|c| c as u8).collect(),
    ]
    .iter()
    .enumerate()
    {
        assert_eq!(parse_bytes(bytes).as_ref(), Ok(&plain), "{index}");
    }
    let mislabelled: Vec<u8> = text("UTF-8").chars().map(|c| c as u8).collect();
    assert!(parse_bytes(&mislabelled).unwrap_err().to_string().contains("Save it as UTF-8"));
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (swiftlet, inside, cause) in [
        (
            "topicmanager",
            "<topcs/>",
            "unknown element <topcs> in <swiftlet name=\"sys$topicmanager\">; the nearest valid name is \"topics\"",
        ),
        (
            "topicmanager",
            "<topics><topic name='a'/><topic name='a'/></topics>",
            "already used at routerconfig.xml:3",
        ),
        ("topicmanager", "<topics><topic/></topics>", "name is required"),
        ("topicmanager", "<topics>orders</topics>", "holds text"),
        ("topicmanager", "<topics></topic>", "not well-formed"),
        (
            "topicmanager",
            "<usage><durables><durables name='c$d' clientid='c' durablename='d' topic='t' selector='a &gt;'/></durables></usage>",
            "position 4",
        ),
        (
            "topicmanager",
            "<slow-subscriber-conditions><topic name='a.b'/></slow-subscriber-conditions>",
            "only a root topic",
        ),
        (
            "routing",
            "<listeners><listener name='l' port='1' pasword='x'/></listeners>",
            "nearest valid name is \"password\"",
        ),
        ("routing", "<listeners><listener name='l' port='70000'/></listeners>", "from 0 to 65535"),
        (
            "routing",
            "<listeners><listener name='l' port='4300'/></listeners>",
            "both use port 4300",
        ),
        (
            "routing",
            "<listeners><listener name='l' port='${env:UNSET}'/></listeners>",
            "\"UNSET\" is not set",
        ),
        (
            "routing",
            "<listeners><listener name='l' port='1' password=''/></listeners>",
            "password is empty",
        ),
        (
            "routing",
            "<connectors><connector name='c' hostname='h:1' port='1'/></connectors>",
            "without a port",
        ),
        (
            "routing",
            "<connectors><connector name='c' hostname='h' port='1' socketfactory-class='com.swiftmq.net.JSSESocketFactory'/></connectors>",
            "asks for TLS",
        ),
        ("store", "<cache max-sise='1'/>", "nearest valid name is \"max-size\""),
        ("store", "<transaction-log force-sync='no'/>", "one of true, false"),
    ] {
        let report = parse_bytes(in_swiftlet(swiftlet, inside).as_bytes()).unwrap_err().to_string();
        assert!(
            report.starts_with("routerconfig.xml:3: error: ") && report.contains(cause),
            "{report}"
        );
    }
    let report = parse_bytes(in_swiftlet("topicmanger", "").as_bytes()).unwrap_err().to_string();
    assert!(report.contains("nearest valid name is \"sys$topicmanager\""), "{report}");
}

#[test]
fn a_file_past_a_limit_is_refused() {
    let report = |bytes: &[u8]| parse_bytes(bytes).unwrap_err().to_string();
    assert!(report(&vec![b' '; (16 << 20) + 1]).contains("16 MiB"));
    assert!(report("<router>".repeat(100_000).as_bytes()).contains("nested"));
    assert!(report(b"").contains("error"));
}

#[test]
fn what_only_swiftmq_uses_is_one_warning() {
    let (_, warnings) = parse(
        "<router name='r' kernelpath='k'><swiftlet name='sys$net'><anything/></swiftlet>
         <swiftlet name='sys$store'><cache/><swap path='p'/></swiftlet></router>",
    );
    assert_eq!(
        warnings.to_string(),
        "routerconfig.xml: warning: Martlet does not use these SwiftMQ settings: @kernelpath, sys$net, sys$store/swap"
    );
}

#[test]
fn an_open_listener_and_a_relaxed_sync_are_warned_of() {
    let open = in_swiftlet("routing", "<listeners><listener name='l' port='4100'/></listeners>");
    assert!(parse(&open).1.to_string().contains("OPEN TO THE NETWORK"));
    assert_eq!(parse(&open.replace("port=", "password='p' port=")).1, Diagnostics::default());
    let (config, warnings) = parse(&in_swiftlet("store", "<transaction-log force-sync='false'/>"));
    assert!(!config.store.force_sync && warnings.to_string().contains("power cut"));
}

#[test]
fn only_environment_references_are_substituted() {
    let connector = "<connectors><connector name='${release}' hostname='${env:HOST:-h}' port='${env:PORT:-1}'/></connectors>";
    let connector = parse(&in_swiftlet("routing", connector)).0.routing.connectors.remove(0);
    assert_eq!((connector.name.as_str(), connector.address()), ("${release}", "h:4999".into()));
    assert_eq!(connector.retry_time, Duration::from_secs(60));
}

#[test]
fn a_host_list_takes_patterns_and_networks() {
    let list = "<listeners><listener name='l'><host-access-list><host-access-entry name='10.1.%'/>
        <host-access-entry name='192.168.0.0/23'/></host-access-list></listener></listeners>";
    let listener = parse(&in_swiftlet("grpc", list)).0.grpc.remove(0);
    let admitted = ["10.1.2.3", "::ffff:10.1.2.3", "192.168.1.9", "10.11.2.3", "192.168.2.1"]
        .map(|peer| listener.hosts.admits(peer.parse().ok()));
    assert_eq!(admitted, [true, true, true, false, false]);
}

#[test]
fn overlays_apply_in_order_and_paths_start_at_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, xml: &str| {
        std::fs::write(folder.path().join(name), xml).unwrap();
        folder.path().join(name)
    };
    let connectors =
        |inside: &str| in_swiftlet("routing", &format!("<connectors{inside}</connectors>"));
    let connector = |name: &str, port: u16, rest: &str| {
        format!("<connector name='{name}' hostname='h' port='{port}' {rest}/>")
    };
    let base: String =
        ["a", "b", "c", "d"].map(|name| connector(name, 1, "enabled='false'")).concat();
    let changes = [
        ("a", "_op='add'"),
        ("b", "_op='remove'"),
        ("c", "_op='replace'"),
        ("d", ""),
        ("e", "_op='add'"),
    ]
    .map(|(name, operation)| connector(name, 2, operation));
    let mut source = Source {
        file: Some(write("base.xml", &connectors(&format!(">{base}")))),
        store: None,
        overlays: vec![write("one.xml", &connectors(&format!(">{}", changes.concat())))],
    };
    let summary = |source: &Source| {
        let connectors = source.load().unwrap().0.routing.connectors;
        connectors
            .iter()
            .map(|c| format!("{}:{}:{}", c.name, c.port, c.enabled))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(summary(&source), "a:1:false c:2:true d:2:false e:2:true");
    assert_eq!(source.load().unwrap().0.store.path, folder.path().join("data/r"));
    source
        .overlays
        .push(write("two.xml", &connectors(&format!(" _op='clear'>{}", connector("f", 3, "")))));
    assert_eq!(summary(&source), "f:3:true");
    source.overlays.push(write("three.xml", &connectors("><connector name='f' port='x'/>")));
    assert!(source.load().unwrap_err().to_string().contains("three.xml:3: error"));
}

#[test]
fn a_queues_own_no_limit_overrides_its_controller_and_survives_an_export() {
    let inside = "<queue-controllers><queue-controller name='1' predicate='free' max-messages='0'/>
        <queue-controller name='2' predicate='%' max-messages='5' max-deliveries='2'/></queue-controllers>
        <queues><queue name='a' max-messages='-1' max-deliveries='-1'/><queue name='b' max-messages='0'/>
        <queue name='c'/><queue name='d' maxdepth='0'/></queues>";
    let config = parse(&in_swiftlet("queuemanager", inside)).0;
    for settings in [parse(&config.to_xml().unwrap()).0.queues, config.queues] {
        let limits = settings.queues.values().map(|queue| {
            (
                queue.attributes.max_messages_under(Some(5)),
                queue.attributes.max_deliveries_under(Some(2)),
            )
        });
        assert_eq!(
            Vec::from_iter(limits),
            [(None, None), (None, Some(2)), (Some(5), Some(2)), (Some(0), Some(2))]
        );
        assert_eq!(settings.controller("free").unwrap().max_messages, None);
    }
}

#[test]
fn an_encrypted_password_is_an_error_that_does_not_show_it() {
    for (swiftlet, inside) in [
        ("authentication", "<users><user name='u' password='ENC(c2VjcmV0)'/></users>"),
        (
            "routing",
            "<listeners><listener name='l' port='1' password='ENC(c2VjcmV0)'/></listeners>",
        ),
    ] {
        let report = parse_bytes(in_swiftlet(swiftlet, inside).as_bytes()).unwrap_err().to_string();
        assert!(report.contains("Jasypt") && !report.contains("c2VjcmV0"), "{report}");
    }
}

fn static_subscription(router: &str, root: &str) -> (&'static str, String) {
    let inside = format!(
        "<static-remote-router-subscriptions><static-remote-router-subscription name='{router}'>\
         <static-topic-subscriptions><static-topic-subscription name='{root}'/></static-topic-subscriptions>\
         </static-remote-router-subscription></static-remote-router-subscriptions>"
    );
    ("topicmanager", inside)
}

fn announce_filter(routers: &str, roots: &str) -> (&'static str, String) {
    let inside = format!(
        "<announce-filters><router-name-filter name='f' routername='{routers}'><topic-filters>\
         <topic-name-filter name='{roots}'/></topic-filters></router-name-filter></announce-filters>"
    );
    ("topicmanager", inside)
}

fn grant(kind: &str, name: &str) -> (&'static str, String) {
    let grants = format!("<{kind}-grants><{kind}-grant name='{name}'/></{kind}-grants>");
    ("authentication", format!("<groups><group name='g'>{grants}</group></groups>"))
}

fn controllers(first: &str, second: &str) -> (&'static str, String) {
    let inside = format!(
        "<queue-controllers><queue-controller name='billing' predicate='{second}'/>\
         <queue-controller name='08' predicate='{first}'/></queue-controllers>"
    );
    ("queuemanager", inside)
}

#[test]
fn a_setting_that_means_something_else_is_warned_of_with_its_likely_meaning() {
    let other = |swiftlet, inside: &str| (swiftlet, inside.to_owned());
    for ((swiftlet, inside), advice) in [
        (static_subscription("hq", "sales/eu"), "you may mean \"sales\""),
        (static_subscription("hq", "%"), "list each root"),
        (announce_filter("h*", "prices"), "you may mean \"h%\""),
        (announce_filter("hq", "price*"), "you may mean \"price%\""),
        (announce_filter("hq", "prices/#"), "you may mean \"prices\""),
        (announce_filter("hq", "news.sports"), "you may mean \"news\""),
        (announce_filter("r", "prices"), "the router's own"),
        (grant("topic", "sales/+/eu/#"), "you may mean \"sales.%.eu\""),
        (grant("queue", "orders*"), "list each queue"),
        (controllers("a", "billing$*"), "you may mean \"billing$%\""),
        (controllers("%", "billing$%"), "\"billing\" never applies, since \"08\""),
        (other("topicmanager", "<topics><topic name='a/b' pub='DISABLED'/></topics>"), "\"a.b\""),
        (
            other(
                "topicmanager",
                "<slow-subscriber-conditions><topic name='%'/></slow-subscriber-conditions>",
            ),
            "list each root",
        ),
        (
            other(
                "topicmanager",
                "<usage><durables><durables name='c$d' clientid='c' durablename='d' topic='a.*'/></durables></usage>",
            ),
            "you may mean \"a.%\"",
        ),
        (
            other(
                "topicmanager",
                "<topic-policies><topic-policy name='P' topic='a/#' action-list='Subscribe' client-id='*'/></topic-policies>",
            ),
            "you may mean \"a/*\"",
        ),
        (
            other(
                "amqp",
                "<declarations><connection-templates><connection-template name='t' max-message-size='99999999'/></connection-templates></declarations>",
            ),
            "raise max-message-size",
        ),
        (
            other(
                "grpc",
                "<listeners><listener name='l' bindaddress='::1' max-connections='0'/></listeners>",
            ),
            "-1 is no limit",
        ),
        (
            other("authentication", "<users><user name='u' password='${PW}'/></users>"),
            "${env:NAME}",
        ),
        (
            other("authentication", "<users><user name='anonymous' password='p'/></users>"),
            "never asked",
        ),
    ] {
        let (config, warnings) = parse(&in_swiftlet(swiftlet, &inside));
        let report = warnings.to_string();
        assert!(report.contains(":3: warning: ") && report.contains(advice), "{inside}: {report}");
        assert_eq!(config.likely_mistakes, warnings.0);
    }
}

#[test]
fn a_name_that_is_plain_or_escaped_gets_no_warning() {
    for (swiftlet, inside) in [
        static_subscription("hq", "sales_eu"),
        static_subscription("hq", r"sales\/eu"),
        announce_filter("h%", r"price\*"),
        grant("topic", "c++.%"),
        grant("queue", "orders@r"),
        controllers("billing$%", "%"),
    ] {
        assert_eq!(parse(&in_swiftlet(swiftlet, &inside)).1, Diagnostics::default(), "{inside}");
    }
}
