//! The admin API and its commands, reloading, and the scheduler.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

fn durable_names(node: &Node) -> String {
    let durables = node.ask("durable list");
    durables
        .as_array()
        .unwrap()
        .iter()
        .map(|durable| durable["name"].as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

fn send(node: &Node, head: &str, body: &str) -> TcpStream {
    let mut stream = TcpStream::connect(node.admin()).unwrap();
    let head = format!(
        "{head}\r\nContent-Type: application/json\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    let _ = stream.write_all((head + body).as_bytes());
    stream
}

/// With its status line and headers.
fn answer(node: &Node, head: &str, body: &str) -> String {
    std::io::read_to_string(send(node, head, body)).unwrap()
}

/// The status line's code.
fn request(node: &Node, head: &str, body: &str) -> u16 {
    let mut start = [0; 12];
    send(node, head, body).read_exact(&mut start).unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}

#[test]
fn the_api_refuses_web_pages_and_bad_requests_and_stays_on_loopback_with_no_administrator() {
    let node = Node::new("r").started();
    let create = |headers: &str, body: &str| {
        request(&node, &format!("POST /api/v1/topics HTTP/1.1\r\n{headers}"), body)
    };
    assert_eq!(create("Host: shop.example", r#"{"name":"a"}"#), 403);
    assert_eq!(create("Host: localhost\r\nOrigin: http://shop.example", r#"{"name":"a"}"#), 403);
    assert_eq!(create("Host: localhost", r#"{"nme":"a"}"#), 400);
    assert_eq!(create("Host: localhost", &format!(r#"{{"name":"{}"}}"#, "a".repeat(1 << 20))), 413);
    assert_eq!(node.ask("topic list"), json!([]));
    assert_eq!(
        [0, 1].map(|_| create("Host: localhost\r\nOrigin: http://localhost", r#"{"name":"a"}"#)),
        [201, 409]
    );

    let open = node.folder.path().join("open.xml");
    std::fs::write(&open, swiftlet("mgmt", "", "<listeners><listener name='a'/></listeners>"))
        .unwrap();
    martlet(&["check", open.to_str().unwrap()]).fails_with("is not on loopback");
}

#[test]
fn what_an_administrator_creates_survives_and_what_the_file_declares_is_not_theirs_to_change() {
    let mut node = Node::new("r")
        .with_durables(&["t"])
        .with_topics("<topics><topic name='t'/></topics>")
        .started();
    let odd = "a/b?%\u{1b}[2J<é>";
    node.run(&["topic", "create", odd]).success();
    node.run(&["durable", "create", &format!("{odd}$big"), "--topic", "t", "--selector", "n > 1"])
        .success();
    node.run(&["pub", "t", "x", "--property", "n=2"]).success();
    node.kill();
    node.start();
    assert_eq!(named(&node.ask("durable list"), &format!("{odd}$big"))["depth"], 1);
    assert!(
        [["status"].as_slice(), &["topic", "list"]]
            .iter()
            .all(|command| !node.run(command).success().contains('\u{1b}'))
    );
    assert_eq!(
        named(&node.ask("trace t --property n=1")["queues"], &format!("{odd}$big"))["reason"],
        "selector"
    );
    for command in [["topic", "delete", "t"], ["durable", "delete", "c$t"]] {
        node.run(&command).fails_with("routerconfig.xml:4; change it there");
    }
    node.run(&["topic", "delete", odd]).success();
    node.run(&["durable", "delete", &format!("{odd}$big")]).success();
    node.run(&["durable", "delete", "nobody$x"]).fails_with("there is no durable");
    assert_eq!(durable_names(&node), "c$t");
}

#[test]
fn a_reload_keeps_clients_names_what_needs_a_restart_and_takes_nothing_from_a_bad_file() {
    let other = Node::new("other").started();
    let mut node = Node::new("r").started();
    let subscriber = node.sub(&["t", "--count", "1"]);
    node = node.with_durables(&["new"]).dialling(&other).with_topics("<nonsense/>");
    node.file();
    node.run(&["reload"]).fails_with("routerconfig.xml:4: error: unknown element <nonsense>");
    assert_eq!(
        (durable_names(&node), node.ask("status")["connectors"].clone()),
        (String::new(), json!([]))
    );

    node.topics.1 = durables(&["new"]);
    node.file();
    node.process().signal(Signal::HUP);
    node.reaches(&other);
    assert_eq!(durable_names(&node), "c$new");

    node.connectors.clear();
    node.listener.0 = "password='p'".into();
    assert_eq!(
        node.reload(),
        "reloaded\na restart is needed to change the listeners of sys$routing\n"
    );
    eventually("the link went", || other.ask("status")["links"] == json!([]));
    node.publish("t", "still here");
    let subscriber = subscriber.finish();
    assert!(!subscriber.err.contains("reconnecting"));
    assert_eq!(subscriber.success(), "still here\n");
}

fn schedule(attributes: &str) -> String {
    format!(
        "<schedules><schedule name='tidy' job-group='Topic Manager' job-name='Delete Durable' {attributes}><parameters>
         <parameter name='Client Id Predicate' value='old%'/><parameter name='Durable Name Predicate' value='%'/>
         </parameters></schedule></schedules>"
    )
}

#[test]
fn the_delete_durable_job_runs_dry_by_hand_and_on_its_schedule() {
    let mut node = Node::new("r").with_durables(&["t"]).started();
    for name in ["old1$a", "old2$b", "new$a"] {
        node.run(&["durable", "create", name, "--topic", "t"]).success();
    }
    node.publish("t", "x");
    assert_eq!(
        node.run(&["durable", "delete-matching", "%", "_", "--dry-run"])
            .success()
            .matches("would delete")
            .count(),
        3
    );
    assert_eq!(
        node.run(&["durable", "delete-matching", "old_", "b"]).success(),
        "deleted old2$b with 1 messages\n"
    );
    assert_eq!(durable_names(&node), "c$t new$a old1$a");

    let connected = node.sub(&["t", "--durable", "live", "--client-id", "old3"]);
    node.swiftlets = swiftlet(
        "scheduler",
        "",
        &schedule("enabled='true' time-expression='start 00:00 stop 23:59:59 delay 1s'"),
    );
    node.reload();
    connected.finish().fails_with("was deleted");
    eventually("the job had run", || durable_names(&node) == "c$t new$a");
    assert!(node.ask("status")["schedules"][0]["next_run"].is_string());
}

#[test]
fn an_export_holds_no_password_and_a_router_started_from_it_exports_the_same() {
    let mut node = Node::new("r").with_durables(&["t"]).dialling_with(&Node::new("x"), "password='swordfish'").with_topics(
        r"<topics><topic name='a\.b&lt;' flowcontrol-enabled='false'/></topics>
        <slow-subscriber-conditions><topic name='t' persistence-mode='all'/></slow-subscriber-conditions>
        <announce-filters><router-name-filter name='f' routername='x\_%'><topic-filters><topic-name-filter name='t_'/></topic-filters></router-name-filter></announce-filters>
        <static-remote-router-subscriptions><static-remote-router-subscription name='x'><static-topic-subscriptions>
        <static-topic-subscription name='t'/></static-topic-subscriptions></static-remote-router-subscription></static-remote-router-subscriptions>",
    );
    node.routing.1 = "<filters><filter name='x' type='exclude_by_hop'><routers><router name='y'/></routers></filter></filters>".into();
    let calendar = "<calendars><calendar name='c' enable-weekdays='true' enable-annualdays='true'><weekdays day-02='true'/>
        <annualdays><annualday name='x' day='29' month='February'/></annualdays></calendar></calendars>";
    node.swiftlets = swiftlet(
        "scheduler",
        "",
        &(calendar.to_owned() + &schedule("calendar='c' time-expression='at 3:00'")),
    );
    node.start();
    node.run(&["topic", "create", "${env:HOME}"]).success();
    node.run(&["durable", "create", "a@b$d", "--topic", "t.%", "--selector", "x = 'a\n\"b'"])
        .success();
    let export = node.run(&["config", "export"]).success();
    assert!(
        !export.contains("swordfish")
            && ["exclude_by_hop", "a@b$d", "day-02", "HOME"]
                .iter()
                .all(|part| export.contains(part)),
        "{export}"
    );

    node.stop();
    std::fs::remove_dir_all(node.store()).unwrap();
    let file = node.folder.path().join("export.xml");
    std::fs::write(&file, &export).unwrap();
    node.start_with(
        std::process::Command::new(BINARY).arg("run").arg(file).env("MARTLET_LINK_PASSWORD", "p"),
    );
    assert_eq!(node.run(&["config", "export"]).success(), export);
}

#[test]
fn no_route_changes_anything_on_a_parameter_or_a_field_that_it_does_not_know() {
    let node = Node::new("r").started();
    node.sh("queue create q").success();
    node.put("q", "1\n2").success();
    let send = |method: &str, path: &str, body: &str| {
        answer(&node, &format!("{method} {path} HTTP/1.1\r\nHost: localhost"), body)
    };
    let policy = r#"{"TopicPolicy":{"P":{"Topic":"*","ActionList":"Publish","ClientID":"*"}}}"#;
    assert!(send("POST", "/ima/v1/configuration", policy).contains("CWLNA6011"));
    let before = node.sh("config export").success();

    let document = send("GET", "/api/v1/openapi.json", "");
    let document: Value = serde_json::from_str(document.split_once("\r\n\r\n").unwrap().1).unwrap();
    let mut routes = vec![("DELETE".to_owned(), "/ima/v1/configuration/TopicPolicy/P".to_owned())];
    for (path, operations) in document["paths"].as_object().unwrap() {
        let methods = operations.as_object().unwrap().keys().filter(|method| *method != "get");
        let path = format!("/api/v1{}", path.replace("{name}", "q"));
        routes.extend(methods.map(|method| (method.to_uppercase(), path.clone())));
    }
    assert!(routes.len() > 20);
    for (method, path) in &routes {
        for (query, body, cause) in
            [("?only=x", "", "no query parameter"), ("", r#"{"only":"x"}"#, "no field")]
        {
            let answer = send(method, &format!("{path}{query}"), body);
            assert!(
                answer.starts_with("HTTP/1.1 400") && answer.contains(cause),
                "{path}: {answer}"
            );
        }
    }
    for (method, path, body) in [
        ("POST", "/ima/v1/configuration?only=x", &*policy.replace("\"P\"", "\"Q\"")),
        ("POST", "/api/v1/mqsc", r#"{"script":"CLEAR QLOCAL('q')","hlq":"x"}"#),
        ("DELETE", "/api/v1/queues/q/messages", "limit=1"),
    ] {
        assert!(send(method, path, body).starts_with("HTTP/1.1 400"), "{path}");
    }
    assert_eq!((node.depth("q"), node.sh("config export").success()), (2, before));
    assert!(send("DELETE", "/api/v1/queues/q?", "{}").starts_with("HTTP/1.1 204"));
}

#[test]
fn check_reload_and_status_say_what_a_setting_probably_means() {
    let hq = Node::new("hq").started();
    let mut node = Node::new("r").dialling(&hq).started();
    node.reaches(&hq);
    node = node.with_topics(
        "<static-remote-router-subscriptions><static-remote-router-subscription name='HQ'>\
         <static-topic-subscriptions><static-topic-subscription name='sales/eu'/></static-topic-subscriptions>\
         </static-remote-router-subscription></static-remote-router-subscriptions>",
    );
    let checked = martlet(&["check", &node.file()]);
    assert!(checked.status.success());
    let (reloaded, status) = (node.sh("reload").err, node.sh("status").success());
    for (said, evidence) in
        [(checked.err, "a connector names"), (reloaded, "is reachable"), (status, "is reachable")]
    {
        assert!(said.contains(&format!("you may mean \"hq\", which {evidence}")), "{said}");
        assert!(said.contains("you may mean \"sales\""), "{said}");
    }
}

#[test]
fn a_queue_that_says_it_has_no_limit_has_none() {
    let inside = "<queue-controllers><queue-controller name='1' predicate='open' max-messages='0'/>\
        <queue-controller name='2' predicate='%' max-messages='1'/></queue-controllers><queues>\
        <queue name='open'/><queue name='zero' max-messages='0'/><queue name='minus' max-messages='-1'/>\
        <queue name='capped'/></queues>";
    let node = Node::new("r").with_swiftlet("queuemanager", "", inside).started();
    node.sh("queue create made --max-messages 0").success();
    for queue in ["open", "zero", "minus", "made"] {
        node.put(queue, "1\n2\n3").success();
        let listed = named(&node.ask("queue list"), queue);
        assert_eq!((&listed["depth"], &listed["max_messages"]), (&json!(3), &Value::Null));
    }
    assert!(!node.put("capped", "1\n2\n3").status.success());
}

#[test]
fn a_purge_takes_only_what_its_selector_and_limit_say() {
    let mut node = Node::new("r").with_queues(&["q"]).started();
    for (day, numbers) in [("day=0", 0..10), ("day=1", 10..20)] {
        let arguments = ["pub", "--queue", "q", "--property", day];
        node.spawn(&arguments, &numbered_lines(numbers)).finish().success();
    }
    let purge = |query: &str| {
        let head = format!("DELETE /api/v1/queues/q/messages?{query} HTTP/1.1\r\nHost: localhost");
        answer(&node, &head, "")
    };
    assert!(purge("selector=day%3D1&limit=3").ends_with(r#"{"purged":3}"#));
    assert!(purge("limit=0").ends_with(r#"{"purged":0}"#));
    for query in
        ["selector=", "selector=%20", "selector=day%3D", "limit=", "limit=-1", "limit=1&limit=9"]
    {
        assert!(purge(query).starts_with("HTTP/1.1 400"), "{query}");
    }
    assert_eq!(
        node.sh("queue purge q --selector day=1 --limit 2").success(),
        "purged 2 messages\n"
    );
    assert_eq!(node.sh("queue purge q --limit 4").success(), "purged 4 messages\n");
    node.kill();
    node.start();
    assert_eq!(node.depth("q"), 11);
    assert_eq!(node.get("q", 11), numbered_lines(4..10) + &numbered_lines(15..20));
}
