//! `martlet init`, and `martlet check` on several files.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

#[test]
fn the_commands_that_init_prints_start_a_secured_network() {
    let (folder, [core, one, two]) =
        (tempfile::tempdir().unwrap(), ["", "", ""].map(|_| Node::new("").host));
    let sh = |script: &str| shell(folder.path(), script).finish();
    let init =
        format!("martlet init 'my net' --hub core one={one} core={core},{core},{core} two={two}");
    let printed = sh(&init).success();
    sh(&init).fails_with("nothing was written");
    let checked = sh("martlet check 'my net'/*/*.xml");
    assert_eq!((checked.err.as_str(), checked.out.lines().count()), ("", 5));
    for secret in ["ca.key", "admin.env", "one/router.key", "one/routerconfig.xml"] {
        assert_eq!(
            fs::metadata(folder.path().join("my net").join(secret)).unwrap().permissions().mode()
                & 0o077,
            0
        );
    }
    let commands = printed.lines().filter(|line| line.contains("martlet run"));
    let routers: Vec<Process> =
        commands.map(|line| shell(folder.path(), &format!("exec {line}"))).collect();
    eventually("all were ready", || routers.iter().all(|own| own.out().contains("is ready")));

    let as_user = |user: &str, command: &str| sh(&format!(". './my net/{user}.env'; {command}"));
    // Each router has passwords of its own.
    as_user("app", &format!("martlet pub a.b stolen --server {two}:4300"))
        .fails_with("not authorized");
    as_user("logins/two/app", "martlet sub a.b --durable d --count 0").success();
    eventually("the interest arrived", || {
        as_user("admin", "martlet trace a.b --json").out.contains("forwarded")
    });
    as_user("app", "martlet pub a.b hello").success();
    assert_eq!(as_user("logins/two/app", "martlet sub --durable d --count 1").success(), "hello\n");
    as_user("app", "martlet status").fails_with("not authorized");
    as_user("app", "unset MARTLET_USER; martlet pub a hello").fails_with("not authorized");
    as_user(
        "app",
        "MARTLET_PASSWORD=$(cat my*/prometheus.password) martlet pub a hello --user prometheus",
    )
    .fails_with("max-connections");
    let scrape = |path| {
        let curl = "curl -s --noproxy '*' -o /dev/null -w '%{http_code}' --cacert ca.pem -u prometheus:$(cat prometheus.password)";
        sh(&format!("cd 'my net'; {curl} https://{one}:9089{path}")).success()
    };
    assert_eq!(["/metrics", "/api/v1/status"].map(scrape), ["200", "401"]);
}

#[test]
fn init_refuses_a_network_that_could_not_work() {
    let folder = tempfile::tempdir().unwrap();
    for (arguments, cause) in [
        ("a a", "given twice"),
        ("a b --hub c", "not among the routers"),
        ("a b=far.example", "on loopback"),
        ("a=b b=c", "would pass for"),
        ("a=host:4100", "without a port"),
        ("../a", "a router's name"),
        ("ca.pem", "nothing was written"),
        ("a b@c", "not among the routers"),
        ("a b@c c@b", "in a circle"),
        ("a b=far.example@a", "on loopback"),
        ("a localhost", "no router can be called"),
        ("a b --admin-from c", "not among the routers"),
    ] {
        shell(folder.path(), &format!("martlet init net {arguments}")).finish().fails_with(cause);
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn routers_that_share_a_host_pass_check_and_no_certificate_has_anothers_name() {
    let script = "martlet init net core=h1,h2,h3 edge=h1 far=h9 --also-host core >&2; martlet check net/*/*.xml >&2";
    let folder = tempfile::tempdir().unwrap();
    shell(folder.path(), script).finish().success();
    let names_core = |router: &str| {
        let all =
            martlet::tls::certificates(&folder.path().join(format!("net/{router}/router.pem")))
                .unwrap();
        all[0].windows(4).any(|own| own == b"core")
    };
    assert_eq!(["core", "edge"].map(names_core), [true, false]);
}

fn check(nodes: &[&Node], options: &[&str]) -> Finished {
    let files: Vec<String> = nodes.iter().map(|node| node.file()).collect();
    martlet(
        &["check"]
            .into_iter()
            .chain(files.iter().map(String::as_str))
            .chain(options.iter().copied())
            .collect::<Vec<_>>(),
    )
}

#[test]
fn check_finds_mistakes_between_files() {
    let (mut a, absent) = (Node::new("a"), Node::new("absent"));
    a.listener.0 = "password='right'".into();
    let dialling = |other: &Node, password: &str| {
        Node::new("b").dialling_with(other, &format!("password='{password}'"))
    };
    assert_eq!(check(&[&a, &dialling(&a, "right")], &[]).err, "");
    let wrong = check(&[&a, &dialling(&a, "wrong")], &[]);
    assert!(
        !wrong.err.contains("wrong") && wrong.err.contains("routerconfig.xml:3: error"),
        "{wrong:?}"
    );
    wrong.fails_with("their passwords differ");
    check(&[&a, &dialling(&absent, "right")], &[])
        .fails_with("no router in these files has a listener");
    check(&[&a, &dialling(&absent, "right")], &["--separately"]).success();
    let statics = "<static-remote-router-subscriptions><static-remote-router-subscription name='typo'>\
        <static-topic-subscriptions><static-topic-subscription name='t'/></static-topic-subscriptions></static-remote-router-subscription></static-remote-router-subscriptions>";
    check(&[&a, &Node::new("b").with_topics(statics)], &[]).fails_with("for the router typo");
}

#[test]
fn check_names_the_routers_that_a_hop_limit_hides() {
    let mut chain = vec![Node::new("r0")];
    (1..5)
        .for_each(|index| chain.push(Node::new(&format!("r{index}")).dialling(&chain[index - 1])));
    let hidden = |chain: &[Node]| {
        let warnings = check(&Vec::from_iter(chain), &[]).err;
        Vec::from_iter(
            warnings.lines().map(|line| line.split_once("warning: ").unwrap().1[..18].to_owned()),
        )
    };
    assert_eq!(hidden(&chain), ["r4 will not see r0", "r0 will not see r4"]);
    chain[..2].iter_mut().for_each(|node| node.routing.0 = "route-announce-hop-limit='4'".into());
    assert_eq!(hidden(&chain), ["r4 will not see r0"]);
}

#[test]
fn the_examples_are_each_one_sound_network() {
    for example in ["local", "network", "announce-filter", "static-subscription"] {
        shell(&repository("deploy"), &format!("LINK_PASSWORD=x martlet check {example}/*.xml"))
            .finish()
            .success();
    }
}
