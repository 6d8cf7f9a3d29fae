//! Tests of the attributes of delivery and of composite queues: reading, bad values and the export.

use std::time::Duration;

use super::swiftlets::require_declared_targets;
use super::*;

fn parse_router(name: &str, swiftlets: &str) -> Result<(Config, Diagnostics), Diagnostics> {
    Config::parse(format!("<router name='{name}'>\n{swiftlets}</router>").as_bytes(), &|_| None)
}

fn queue_manager(inside: &str) -> String {
    format!("<swiftlet name='sys$queuemanager'>{inside}</swiftlet>")
}

fn parse(inside: &str) -> Result<(Config, Diagnostics), Diagnostics> {
    parse_router("r", &queue_manager(inside))
}

/// Composite queues, each with a name and the names of the queues that it is bound to.
fn composites(bound: &[(&str, &[&str])]) -> String {
    let composite = |(name, targets): &(&str, &[&str])| {
        let bindings = targets.iter().map(|target| format!("<queue-binding name='{target}'/>"));
        let bindings = String::from_iter(bindings);
        format!(
            "<composite-queue name='{name}'><queue-bindings>{bindings}</queue-bindings></composite-queue>"
        )
    };
    format!(
        "<composite-queues>{}</composite-queues>",
        String::from_iter(bound.iter().map(composite))
    )
}

/// Reads a configuration's export, and checks that this exports the same.
fn exported(config: &Config) -> Config {
    let xml = config.to_xml().unwrap();
    let (again, _) = Config::parse(xml.as_bytes(), &|_| None).unwrap();
    assert_eq!(again.to_xml().unwrap(), xml);
    again
}

const VALUES: [(&str, &str); 9] = [
    ("redelivery-delay", "100"),
    ("redelivery-multiplier", "2.5"),
    ("max-redelivery-delay", "500"),
    ("consumer-mode", "activestandby"),
    ("ack-timeout", "30000"),
    ("persistence-mode", "non_persistent"),
    ("duplicate-window", "60000"),
    ("dead-letter-queue", "failed"),
    ("dead-letter-expired", "true"),
];

#[test]
fn every_attribute_is_read_and_exported_on_a_queue_and_on_a_controller() {
    let all = String::from_iter(VALUES.map(|(name, value)| format!(" {name}='{value}'")));
    let (config, warnings) = parse(&format!(
        "<queues><queue name='q' {all}/><queue name='failed'/></queues>
         <queue-controllers><queue-controller name='1' predicate='c$%' {all}/></queue-controllers>"
    ))
    .unwrap();
    assert_eq!(warnings, Diagnostics::default());
    for QueueSettings { queues, controllers, .. } in [exported(&config).queues, config.queues] {
        for delivery in [&queues["q"].attributes.delivery, &controllers[0].delivery] {
            assert!(delivery.values().eq(VALUES.map(|(name, value)| (name, value.to_owned()))));
            let settings = delivery.resolve().unwrap();
            let waits = [1, 2, 3].map(|failures| settings.back_off.unwrap().after(failures));
            assert_eq!(waits, [100, 250, 500].map(Duration::from_millis));
            assert_eq!(settings.duplicate_window, Some(Duration::from_secs(60)));
        }
        assert_eq!(queues["failed"].attributes.delivery.resolve(), None);
    }
}

#[test]
fn a_bad_value_is_named_with_what_is_allowed() {
    for (name, value, cause) in [
        ("redelivery-delay", "2s", "whole number of milliseconds"),
        ("redelivery-multiplier", "0.5", "from 1 to"),
        ("redelivery-multiplier", "NaN", "from 1 to"),
        ("max-redelivery-delay", "-2", "whole number of milliseconds"),
        ("consumer-mode", "solo", "shared, exclusive, activestandby"),
        ("ack-timeout", "99999999999999999999", "whole number of milliseconds"),
        ("persistence-mode", "all", "as_message, persistent, non_persistent"),
        ("duplicate-window", "", "whole number of milliseconds"),
        ("dead-letter-queue", "q@hq", "a queue's name"),
        ("dead-letter-expired", "yes", "true, false"),
    ] {
        for inside in [
            format!("<queues><queue name='q' {name}='{value}'/></queues>"),
            format!(
                "<queue-controllers><queue-controller name='1' predicate='%' {name}='{value}'/></queue-controllers>"
            ),
        ] {
            let report = parse(&inside).unwrap_err().to_string();
            assert!(report.starts_with("routerconfig.xml:2: error"), "{report}");
            assert!(report.contains(name) && report.contains(cause), "{report}");
        }
    }
}

#[test]
fn only_a_root_topic_has_a_duplicate_window() {
    let parse = |topic: &str| {
        let topics = format!("<topics><topic {topic}/></topics>");
        parse_router("r", &format!("<swiftlet name='sys$topicmanager'>{topics}</swiftlet>"))
    };
    let window = |topic| exported(&parse(topic).unwrap().0).topics.duplicate_window_of("a");
    assert_eq!(window("name='a' duplicate-window='1500'"), Some(Duration::from_millis(1500)));
    assert_eq!((window("name='a' duplicate-window='-1'"), window("name='a'")), (None, None));
    let report = |topic| parse(topic).unwrap_err().to_string();
    assert!(report("name='a.b' duplicate-window='1'").contains("belongs on the root topic, \"a\""));
    assert!(report("name='a' duplicate-window='1h'").contains("milliseconds"));
}

#[test]
fn settings_that_do_less_than_they_seem_to_are_warned_of() {
    let with_target = "<queues><queue name='q' dead-letter-queue='c'/></queues>";
    for (inside, advice) in [
        (
            "<queues><queue name='q' duplicate-detection-enabled='true'/></queues>",
            "set duplicate-window",
        ),
        (with_target, "names \"c\", which the file does not declare"),
        (&(composites(&[("c", &["q"])]) + with_target), "which is a composite queue"),
        (&composites(&[("c", &[])]), "go nowhere"),
        (&composites(&[("c", &["q@R"])]), "you may mean \"r\""),
        (
            &composites(&[("c", &["routerdlq' default-delivery='true' message-selector='a"])]),
            "message-selector is unused",
        ),
    ] {
        let report = parse(inside).unwrap().1.to_string();
        assert!(report.contains(advice) && report.lines().count() == 1, "{report}");
    }
}

#[test]
fn a_composite_queue_is_read_and_exported() {
    let (config, warnings) = parse(
        "<queues><queue name='a'/></queues><composite-queues><composite-queue name='c'>
           <topic-bindings><topic-binding name='t.x' default-delivery='true'/></topic-bindings>
           <queue-bindings>
             <queue-binding name='a@r' message-selector='n &gt; 1' change-destination='true'/>
             <queue-binding name='b@far' generate-new-message-id='true'/>
           </queue-bindings>
         </composite-queue></composite-queues>",
    )
    .unwrap();
    assert_eq!(warnings, Diagnostics::default());
    for config in [exported(&config), config] {
        let bindings = config.queues.composites["c"].bindings.iter().map(|binding| {
            let selector = binding.selector.as_ref().map_or("", |selector| selector.text());
            let flags = [binding.generates_id, binding.changes_destination, binding.is_default];
            (binding.target.to_string(), selector, flags)
        });
        assert_eq!(
            Vec::from_iter(bindings),
            [
                ("$queue:a".into(), "n > 1", [false, true, false]),
                ("$queue:b.far".into(), "", [true, false, false]),
                ("t.x".into(), "", [false, true, true]),
            ]
        );
    }
}

#[test]
fn a_composite_queue_that_cannot_work_is_an_error() {
    let on_topic = |name| {
        format!(
            "<composite-queues><composite-queue name='c'><topic-bindings><topic-binding name='{name}'/></topic-bindings></composite-queue></composite-queues>"
        )
    };
    for (inside, cause) in [
        (composites(&[("a", &["a@r"])]), "loop: a > a"),
        (composites(&[("a", &["b"]), ("b", &["c"]), ("c", &["b"])]), "loop: b > c > b"),
        (composites(&[("a", &["q@"])]), "not a router's name"),
        (composites(&[("a", &["q' message-selector='n &gt;"])]), "message-selector"),
        (composites(&[("a@b", &["q"])]), "a queue's name"),
        (
            composites(&[("a", &["q"])]) + "<queues><queue name='a'/></queues>",
            "has the name of the queue",
        ),
        (on_topic("$SYS.x"), "under $SYS"),
        (on_topic("$queue:q"), "use a <queue-binding>"),
    ] {
        let report = parse(&inside).unwrap_err().to_string();
        assert!(
            report.starts_with("routerconfig.xml:2: error") && report.contains(cause),
            "{report}"
        );
    }
}

#[test]
fn two_ways_to_one_composite_queue_are_no_loop_however_long_the_chain() {
    let names = Vec::from_iter((0..5000).map(|number| format!("c{number}")));
    let targets = Vec::from_iter(names.windows(3).map(|three| [&*three[1], &*three[2]]));
    let bound = names.iter().zip(&targets).map(|(name, targets)| (name.as_str(), &targets[..]));
    assert_eq!(parse(&composites(&Vec::from_iter(bound))).unwrap().0.queues.composites.len(), 4998);
}

#[test]
fn an_undeclared_target_fails_a_check_and_does_not_keep_a_router_from_starting() {
    let loaded = parse(&composites(&[("c", &["stored", "routerdlq", "q@far"])])).unwrap();
    assert_eq!(loaded.0.likely_mistakes.len(), 1);
    assert_eq!(
        require_declared_targets(loaded).unwrap_err().to_string(),
        "routerconfig.xml:2: error: the composite queue \"c\" is bound to the queue \"stored\", \
         which the file does not declare; add it to <queues>"
    );
}

#[test]
fn a_network_check_follows_bindings_from_one_file_into_another() {
    let report = |target_of_b: &str| {
        let files = [("a", "c@b"), ("b", target_of_b)].map(|(router, target)| {
            let swiftlet = queue_manager(&composites(&[("c", &[target])]));
            (Location::file(router), parse_router(router, &swiftlet).unwrap().0)
        });
        check_network(&files).to_string()
    };
    assert_eq!(report("routerdlq@a"), "");
    assert!(report("c@a").contains("error: composite queues form a loop: c@a > c@b > c@a"));
    assert!(report("q@a").contains("which a's file does not declare"));
    assert!(report("q@z").contains("no file is that router's"));
}
