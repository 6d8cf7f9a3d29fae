//! `martlet network`: adding, renewing and removing routers while they run.

use std::fs;

use super::*;

const DEPLOY: &str = "martlet network deploy net";

fn certificate(network: &Network, name: &str) -> Vec<u8> {
    fs::read(network.folder.path().join(format!("sites/{name}/router.pem"))).unwrap()
}

/// The addresses of a router's links. A link that has been replaced has another port at one end.
fn links(network: &Network, router: &str) -> Vec<Value> {
    let status = network.ask(&format!("status --router {router}"));
    status["links"].as_array().unwrap().iter().map(|link| link["address"].clone()).collect()
}

#[test]
fn certificates_and_the_authority_change_under_load_with_no_route_and_no_message_lost() {
    let network = Network::start(&["hq", "north@hq", "shop@north"], "");
    network.admin("martlet durable create 'c$all' --topic sales").success();
    eventually("the interest arrived", || {
        network.admin("martlet trace sales --router shop --json").out.contains("forwarded")
    });
    let script = "n=0; until [ -e stop ] || [ ! -e net ]; do seq $n $((n + 19)); n=$((n + 20)); sleep 0.05; done | tee sent | martlet pub sales";
    let load = network.spawn_at("shop", "app", script);
    let old_authority = fs::read(network.folder.path().join("net/ca.pem")).unwrap();

    for (command, renews) in [
        ("renew net", true),
        ("renew net --authority", false),
        ("renew net --authority", true),
        ("renew net --authority", false),
    ] {
        let (before, old_links) = (
            certificate(&network, "shop"),
            [links(&network, "hq"), links(&network, "north")].concat(),
        );
        network.admin(&format!("martlet network {command}; {DEPLOY}")).success();
        assert_eq!(certificate(&network, "shop") != before, renews, "{command}");
        // Each of the two links has one end whose port changes.
        eventually("the links had the new certificates", || {
            let ask =
                |router| network.admin(&format!("martlet status --json --router {router}")).out;
            let all = ask("hq") + &ask("north");
            !renews
                || (all.matches("frames_dropped").count() == 3
                    && old_links.iter().filter(|old| !all.contains(&old.to_string())).count() == 2)
        });
    }
    network.sh("touch stop").success();
    load.finish().success();

    let sent = network.sh("cat sent").success();
    let read = format!("martlet sub --durable all --client-id c --count {}", sent.lines().count());
    assert!(network.admin(&read).success() == sent);
    assert!(network.running.values().all(|router| !router.err().contains("route lost")));
    fs::write(network.folder.path().join("old.pem"), old_authority).unwrap();
    network.admin("martlet status --tls-ca old.pem").fails_with("UnknownIssuer");
    assert_eq!(
        network.sh("grep -c BEGIN sites/shop/ca.pem; ls net/*.key").success(),
        "1\nnet/ca.key\n"
    );
}

#[test]
fn the_authority_does_not_change_further_while_a_router_lacks_the_last_step() {
    let mut network = Network::start(&["hq", "shop@hq"], "");
    network.running.remove("shop");
    network.wait_until_reachable("shop", false);
    network.admin("martlet network renew net --authority").success();
    network.admin(DEPLOY).fails_with("shop: cannot administer shop: there is no route to it");
    network
        .admin("martlet network renew net --authority")
        .fails_with("has not been deployed to shop,");
    // A router that is added now must be trusted by one that has only the old authority.
    network.sh(&format!("martlet network add net {} --hub shop", with_host("till"))).success();
    network.install("till");
    network.launch("shop");
    network.wait_until_reachable("till", true);
    network.admin(&format!("{DEPLOY}; martlet network renew net --authority")).success();
}

#[test]
fn a_removed_router_is_cut_off_and_cannot_return_with_any_certificate_that_it_has_had() {
    let mut network = Network::start(&["hq", "north@hq", "south@hq", "good@north"], "");
    let added = network
        .sh(&format!("martlet network add net {} --hub north,south", with_host("bad")))
        .success();
    assert!(added.contains("hq may administer it"), "{added}");
    network.sh("martlet network add net bad --hub north").fails_with("has a router bad already");
    network.sh("martlet network add net till --hub bad").fails_with("bad cannot be a hub");
    network.install("bad");
    network.wait_until_reachable("bad", true);
    network.admin("martlet durable create 'c$d' --topic prices --router bad").success();
    eventually("the interest arrived", || {
        network.admin("martlet trace prices --router good --json").out.contains("forwarded")
    });
    // It goes on with its first certificate.
    network
        .admin(&format!("martlet network renew net bad; martlet network remove net bad; {DEPLOY}"))
        .success();
    network.wait_until_reachable("bad", false);
    network.running["north"].wait_for_log("a connection is cut");

    for step in ["true", "cp net/bad/router.pem sites/bad/"] {
        network.running.remove("bad");
        network.sh(step).success();
        let refusals = |network: &Network| {
            network.running["south"]
                .err()
                .matches("no TLS handshake: invalid peer certificate: Revoked")
                .count()
        };
        let before = refusals(&network);
        network.launch("bad");
        eventually("it was refused again", || refusals(&network) > before);
        assert!(named(&network.ask("router list"), "bad")["route"].is_null());
    }
    network.admin("martlet router delete good --everywhere").fails_with("good is reachable");
    network.admin("martlet router delete bad --everywhere").success();
    for router in ["hq", "north", "south", "good"] {
        assert!(named(&network.ask(&format!("router list --router {router}")), "bad").is_null());
    }
    network.sh("martlet network renew net bad").fails_with("it has been removed");
}

#[test]
fn a_router_cuts_its_link_to_a_hub_that_is_revoked() {
    let network = Network::start(&["hq", "hub@hq", "shop@hub"], "");
    let removed = network.sh("martlet network remove net hub; cp net/shop/crl.pem sites/shop/");
    assert!(removed.err.contains("these routers dial hub: shop"), "{removed:?}");
    network.spawn_at("shop", "admin", "martlet reload").finish().success();
    network.wait_until_reachable("shop", false);
    network.running["shop"].wait_for_log("the link is cut: invalid peer certificate: Revoked");
}

#[test]
fn a_router_takes_no_files_that_would_lock_it_out() {
    let network = Network::start(&["hq", "shop@hq"], "");
    let before = certificate(&network, "shop");
    network.sh("martlet init other shop; cp -r net/shop good").success();
    for (damage, cause) in [
        ("cp other/shop/ca.pem net/shop/", "UnknownIssuer"),
        ("cp other/shop/crl.pem net/shop/", "UnknownRevocationStatus"),
        ("echo nonsense > net/shop/crl.pem", "holds no revocation list"),
    ] {
        let deploy = format!(
            "cp good/*.pem net/shop/; martlet network renew net shop; {damage}; {DEPLOY} shop"
        );
        network.admin(&deploy).fails_with(cause);
    }
    assert!(certificate(&network, "shop") == before);
    assert_eq!(
        network.sh("cmp good/ca.pem sites/shop/ca.pem; ls -A sites/shop | wc -l").success(),
        "6\n"
    );
}

#[test]
fn isolated_shops_see_their_hubs_and_the_head_office_and_not_each_other() {
    let mut network = Network::start(
        &["hq", "north@hq", "south@hq", "one@north,south", "two@north"],
        "--isolate",
    );
    for (name, hub) in [("west", "hq"), ("three", "west"), ("four", "west")] {
        network.sh(&format!("martlet network add net {} --hub {hub}", with_host(name))).success();
        network.install(name);
        network.wait_until_reachable(name, true);
    }
    network.sh("martlet network add net Two --hub hq").fails_with("differs only in case");
    network.admin("martlet router delete tow --everywhere").fails_with("no router knows of tow");
    let sees = |router: &str| {
        let list = network.ask(&format!("router list --router {router}"));
        Vec::from_iter(
            list.as_array().unwrap().iter().map(|own| own["name"].as_str().unwrap().to_owned()),
        )
    };
    eventually("the routes had spread", || {
        [("south", 7), ("one", 3), ("two", 3), ("four", 4)]
            .iter()
            .all(|(name, count)| sees(name).len() == *count)
    });
    assert_eq!(sees("four"), ["hq", "north", "south", "west"]);
    assert_eq!([sees("one"), sees("two")], [["hq", "north", "south"]; 2]);
    assert_eq!(network.sh("martlet check net/*/*.xml").err, "");
}
