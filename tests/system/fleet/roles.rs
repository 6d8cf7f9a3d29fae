//! What each role may do, and the audit trail of it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::*;
use crate::access::tls::Authority;
use crate::replicated::Group;

const USERS: &str = "<users><user name='root' group='admin' password='root-pw'/><user name='vera' group='viewer' password='vera-pw'/>\
    <user name='otto' groups='sales, operator' password='otto-pw'/><user name='scraper' group='metrics' password='scraper-pw'/></users>";

fn with_users(node: Node) -> Node {
    let mut node = node.with_swiftlet("authentication", "authentication-enabled='true'", USERS);
    node.environment =
        vec![("MARTLET_USER", "root".into()), ("MARTLET_PASSWORD", "root-pw".into())];
    node
}

/// The status and the body of an answer from the admin listener.
pub fn call(
    node: &Node,
    user: Option<&str>,
    method: &str,
    path: &str,
    body: &str,
) -> (u16, String) {
    let agent = ureq::Agent::from(
        ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build(),
    );
    let mut request =
        ureq::http::Request::builder().method(method).uri(format!("http://{}{path}", node.admin()));
    if let Some(user) = user {
        request = request.header(
            "authorization",
            format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{user}-pw"))),
        );
    }
    let mut answer =
        agent.run(request.header("content-type", "application/json").body(body).unwrap()).unwrap();
    (answer.status().as_u16(), answer.body_mut().read_to_string().unwrap_or_default())
}

/// A head office with users, and a shop with a queue `q` whose messages say `confidential`.
fn office_and_shop(authority: &Authority) -> [Node; 2] {
    let certified = |name, administrators: &str| {
        let mut node = with_users(Node::new(name).with_queues(&["q"]));
        node.mgmt = (
            format!("remote-administration='{administrators}'"),
            authority.issue(name, "unused", ""),
        );
        node
    };
    let hq = certified("hq", "").started();
    let shop = certified("shop", "hq").dialling(&hq).started();
    for node in [&hq, &shop] {
        node.put("q", "confidential\nconfidential\n").success();
        node.sh("pub --queue q confidential --delay 1h").success();
    }
    eventually("there was a route", || hq.route_to("shop").is_array());
    [hq, shop]
}

#[test]
fn every_route_names_its_role_and_a_viewer_changes_nothing_and_sees_no_body() {
    let authority = Authority::new();
    let [hq, shop] = office_and_shop(&authority);
    let document: Value =
        serde_json::from_str(&call(&hq, Some("vera"), "GET", "/api/v1/openapi.json", "").1)
            .unwrap();
    let mut routes = Vec::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let role = operation["x-role"]
                .as_str()
                .unwrap_or_else(|| panic!("{method} {path} has no role"));
            routes.push((
                method.to_uppercase(),
                format!("/api/v1{}", path.replace("{name}", "q")),
                role,
            ));
        }
    }
    for (method, path) in [
        ("POST", "/ima/v1/configuration"),
        ("POST", "/ima/v1/configuration/"),
        ("DELETE", "/ima/v1/configuration/TopicPolicy/a/b"),
        ("POST", "/api/v1/new"),
    ] {
        routes.push((method.into(), path.into(), "admin"));
    }
    let with_role = |wanted: &str, is_read: bool| {
        let found = routes
            .iter()
            .filter(|(method, _, role)| *role == wanted && (method == "GET") == is_read);
        Vec::from_iter(found.map(|(_, path, _)| path.strip_prefix("/api/v1/").unwrap())).join(" ")
    };
    assert_eq!(with_role("viewer", false), "trace explain");
    assert_eq!(with_role("metrics", false) + &with_role("metrics", true), "scrape-targets");
    assert_eq!(with_role("operator", true), "queues/q/message queues/q/export");
    let state = || {
        [&hq, &shop].map(|node| {
            (
                node.sh("dmpmqcfg").success(),
                node.depth("q"),
                node.ask("status")["scheduled"].clone(),
            )
        })
    };
    let before = state();

    for prefix in ["", "/routers/hq", "/routers/shop"] {
        for (method, path, role) in &routes {
            let ask = |user| {
                call(
                    &hq,
                    user,
                    method,
                    &format!("{prefix}{path}"),
                    if method == "POST" { "{}" } else { "" },
                )
            };
            let (status, answer) = ask(Some("vera"));
            let is_local_only = prefix == "/routers/shop"
                && ["/api/v1/fleet", "/api/v1/scrape-targets"].contains(&path.as_str());
            assert_eq!(
                status == 403,
                is_local_only || ["operator", "admin"].contains(role),
                "{method} {prefix}{path}: {answer}"
            );
            assert!(
                !answer.contains("confidential") && !answer.contains("-pw"),
                "{path}: {answer}"
            );
            assert!(*role != "admin" || ask(Some("otto")).0 == 403, "{method} {path}");
            assert!(*role == "metrics" || ask(Some("scraper")).0 == 401, "{method} {path}");
            assert_eq!(ask(None).0, 401);
        }
        assert_eq!(call(&hq, Some("scraper"), "GET", &format!("{prefix}/metrics"), "").0, 200);
        for path in ["queues/q/messages", "scheduled"] {
            let ask = |user| call(&hq, Some(user), "GET", &format!("{prefix}/api/v1/{path}"), "").1;
            assert!(
                ask("vera").contains("\"is_body_withheld\":true")
                    && ask("otto").contains("confidential")
            );
        }
    }
    assert_eq!(state(), before);
    assert_eq!(hq.ask("audit --outcome done"), json!([]));
}

#[test]
fn the_audit_says_who_trimmed_a_shops_queue_on_both_routers_and_holds_no_secret() {
    let authority = Authority::new();
    let [mut hq, shop] = office_and_shop(&authority);
    let trim = |user: &str| {
        hq.sh(&format!("queue purge q --limit 1 --router shop --user {user} --password {user}-pw"))
    };
    trim("otto").success();
    trim("vera").fails_with("needs the role operator");
    hq.sh("status --user otto --password typed-secret").fails_with("not authorized");
    hq.sh("status --user typed-secret --password x").fails_with("not authorized");
    assert_eq!(
        call(
            &hq,
            Some("root"),
            "POST",
            "/api/v1/messages",
            r#"{"topic": "t", "body": "typed-secret"}"#
        )
        .0,
        204
    );
    hq.spawn(&["mqsc"], "CLEAR QLOCAL('q')\nDEFINE AUTHINFO(A) LDAPPWD('typed-secret')").finish();
    hq.process().signal(rustix::process::Signal::HUP);
    eventually("the reload was recorded", || {
        hq.ask("audit")[0]["outcome"] == "done" && hq.ask("audit")[0]["from"] == "signal"
    });
    assert!(
        hq.process().err().contains("user=\"otto\"")
            && !hq.process().err().contains("typed-secret")
    );
    hq.kill();
    hq.start();

    let brief = |node: &Node, filter: &str| {
        let records = node.ask(&format!("audit{filter}"));
        assert!(!records.to_string().contains("typed-secret"), "{records}");
        let fields = ["user", "via", "to", "action", "outcome"];
        let line = |record: &Value| {
            Vec::from_iter(fields.iter().filter_map(|field| record[field].as_str())).join(" ")
        };
        Vec::from_iter(records.as_array().unwrap().iter().rev().map(line))
    };
    assert_eq!(
        brief(&hq, ""),
        [
            "otto shop POST /api/v1/queues/q/purge done",
            "vera shop POST /api/v1/queues/q/purge refused",
            "otto GET /api/v1/status refused",
            "GET /api/v1/status refused",
            "root POST /api/v1/messages done",
            "root POST /api/v1/mqsc done",
            "reload done",
        ]
    );
    assert_eq!(brief(&hq, " qlocal"), ["root POST /api/v1/mqsc done"]);
    assert_eq!(
        brief(&hq, " --by otto --outcome refused --last 1h"),
        ["otto GET /api/v1/status refused"]
    );
    assert_eq!(
        brief(&hq, " --before 3 --limit 1"),
        ["vera shop POST /api/v1/queues/q/purge refused"]
    );
    assert_eq!(brief(&shop, ""), ["otto hq POST /api/v1/queues/q/purge done"]);
    assert_eq!((shop.depth("q"), &shop.ask("audit")[0]["details"]), (1, &json!(r#"{"limit":1}"#)));
}

#[test]
fn a_new_leader_has_the_audit_trail_and_its_own_histograms() {
    let mut group = Group::three(|| with_users(Node::new("r")));
    let (leader, follower) = (group.leader(), group.follower());
    group.nodes[follower].sh("queue create before").success();
    group.nodes[leader].kill();
    let node = &group.nodes[follower];
    eventually("there was a new leader", || {
        node.sh("ready").status.success() && node.sh("status").status.success()
    });
    node.put("before", "1\n").success();
    let records = node.ask("audit");
    assert_eq!(
        (&records[0]["details"], &records[0]["outcome"]),
        (&json!(r#"{"name":"before"}"#), &json!("done"))
    );
    let metrics = call(node, Some("scraper"), "GET", "/metrics", "").1;
    assert!(metrics.contains("martlet_publish_seconds_count{router=\"r\"} 1\n"), "{metrics}");
    assert!(
        metrics.contains("martlet_sync_seconds_count")
            && !metrics.contains("martlet_sync_seconds_count{router=\"r\"} 0\n")
    );
}

#[test]
fn a_viewer_on_a_router_from_init_has_no_rights_as_a_client() {
    let network = Network::start(&["hq"], "");
    let vera = r#"<user name="vera" group="viewer" password="vera-pw"/>"#;
    network.sh(&format!("sed -i 's|<users>|&{vera}|' sites/hq/routerconfig.xml")).success();
    network.admin("martlet reload && martlet queue create q").success();
    assert!(
        network.admin("martlet config export").success().contains(r#"unrestricted-groups="apps""#)
    );
    for command in
        ["pub t x", "sub t --idle 100ms", "pub --queue q x", "sub --queue q --idle 100ms"]
    {
        network.spawn_at("hq", "app", &format!("martlet {command}")).finish().success();
        network
            .admin(&format!("martlet {command} --user vera --password vera-pw"))
            .fails_with("2035");
    }
}
