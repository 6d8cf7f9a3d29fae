//! Exporting and importing.

use std::fs;
use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};

use super::{bodies, call, depth, exported};
use crate::harness::*;

fn import(node: &Node, arguments: &[&str], file: &str) -> Finished {
    node.spawn(&[&["queue", "import"], arguments].concat(), file).finish()
}

fn lines(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|number| format!("{{\"body\": \"{number}\"}}\n")).collect()
}

#[test]
fn an_export_comes_back_the_same_from_a_file_and_is_no_duplicate() {
    let node = Node::new("r").with_queues(&["a duplicate-window='600000'"]).started();
    let rich = json!({
        "topic": "sales.u\\.s", "persistent": true, "priority": 7, "time_ms": 5, "expiry_ms": 99_999_999_999_999u64,
        "id": "one", "correlation_id": {"base64": "/wA="}, "reply_to": "back", "content_type": "image/png", "type": "T",
        "properties": {"n": 1, "f": 1.0, "big": {"int": "9223372036854775807"}, "b": {"base64": "AA=="}, "none": null},
        "body": {"base64": "iVBORw0KGgo="},
    });
    import(&node, &["a"], &rich.to_string()).success();
    node.sh("pub --queue a naïve --property day=3 --persistence no").success();
    let before = exported(&node, "a");
    assert_eq!((&before[0], &before[1]["body"]), (&rich, &json!("naïve")));

    let file = node.folder.path().join("a.jsonl");
    let file = file.to_str().unwrap();
    node.run(&["queue", "export", "a", file]).success();
    node.run(&["queue", "export", "a", file]).fails_with("cannot create");
    assert_eq!(node.sh("queue export a --selector day=3").success().lines().count(), 1);
    node.sh("queue purge a").success();
    assert_eq!(import(&node, &["a", file, "--dry-run"], "").success(), "would import 2 messages\n");
    assert_eq!(import(&node, &["a", file], "").success(), "imported 2 messages\n");
    assert_eq!(exported(&node, "a"), before);
}

#[test]
fn an_import_takes_a_file_as_people_save_it_and_a_bad_line_changes_nothing() {
    let node = Node::new("r")
        .with_queues(&["q", "small max-messages='3'"])
        .with_durables(&["t"])
        .started();
    let saved =
        "\u{feff}{\"body\": \"a\"}\r\n\r\n  {\"body\": \"b\", \"properties\": {\"n\": 1}}  \r\n";
    import(&node, &["q"], saved).success();
    let utf_16 = node.folder.path().join("saved");
    fs::write(&utf_16, Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    import(&node, &["q", utf_16.to_str().unwrap(), "--selector", "n = 1"], "").success();
    let piped = format!(
        "echo '{{\"body\": \"piped\"}}' | \"$0\" queue import 'c$t' --admin {}",
        node.admin()
    );
    Process::spawn(std::process::Command::new("sh").args(["-c", &piped, BINARY]), b"")
        .finish()
        .success();
    assert_eq!((bodies(&node, "q"), node.read("t", 1)), ("a b b".into(), "piped\n".into()));

    let bad = lines(0..5000) + "\n{\"bdoy\": 1}\n" + &lines(0..50_000);
    import(&node, &["q"], &bad).fails_with("line 5002: a message has no field `bdoy`");
    import(&node, &["small"], &lines(0..5))
        .fails_with("line 4: the queue \"small\" is full; nothing was");
    import(&node, &["missing"], &bad).fails_with("there is no queue \"missing\"");
    import(&node, &["q", "absent.jsonl"], "").fails_with("cannot read \"absent.jsonl\"");
    assert_eq!((depth(&node, "q"), depth(&node, "small")), (3, 0));
}

#[test]
fn an_import_that_a_kill_has_cut_short_is_resumed_with_no_gap_and_no_repeat() {
    let mut node = Node::new("r").with_queues(&["q"]).started();
    let (file, mut stream) = (lines(0..10_000), TcpStream::connect(node.admin()).unwrap());
    let head = "POST /api/v1/queues/q/import?resume_key=k HTTP/1.1\r\nHost: localhost";
    write!(stream, "{head}\r\nContent-Length: {}\r\n\r\n{}", file.len(), &file[..file.len() / 2])
        .unwrap();
    eventually("a step was stored", || {
        call(&node, "GET", "operations", Value::Null).1[0]["count"].as_u64() > Some(0)
    });
    node.kill();
    node.start();
    assert!((1..10_000).contains(&depth(&node, "q")));
    assert_eq!(
        import(&node, &["q", "--resume", "k"], &file).success(),
        "imported 10000 messages\n"
    );
    assert_eq!(depth(&node, "q"), 10_000);
    assert!(node.get("q", 10_000) == numbered_lines(0..10_000));
}

#[test]
fn an_export_that_is_stopped_does_not_look_whole() {
    let node = Node::new("r").with_queues(&["q"]).started();
    // It is more than the sockets hold, so the export waits for its reader.
    node.put("q", &("x".repeat(1 << 20) + "\n").repeat(24)).success();
    let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
    let answer =
        agent.get(format!("http://{}/api/v1/queues/q/export", node.admin())).call().unwrap();
    let id = call(&node, "GET", "operations", Value::Null).1[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(
        call(&node, "DELETE", &format!("operations/{id}"), Value::Null).1["state"],
        "stopped"
    );
    assert!(std::io::copy(&mut answer.into_body().into_reader(), &mut std::io::sink()).is_err());
}
