//! Writing a cluster's files, and mistakes in them.

use super::member;
use crate::harness::*;

#[test]
fn init_puts_every_router_into_the_cluster() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    martlet(&["init", &path("net"), "--cluster", "iot", "a", "b"]).success();
    let files = ["a", "b"].map(|name| path(&format!("net/{name}/routerconfig.xml")));
    assert!(
        files
            .iter()
            .all(|file| std::fs::read_to_string(file).unwrap().contains(r#"cluster="iot""#))
    );
    martlet(&["check", &files[0], &files[1]]).success();
    martlet(&["init", &path("other"), "--cluster", "a\"b", "a"])
        .fails_with("a cluster's name is made of");
}

#[test]
fn the_status_warns_of_a_cluster_name_in_another_case_and_of_an_unknown_hub() {
    let a = member("a").started();
    let mut b = member("b").dialling(&a);
    b.routing = (
        "cluster='Test'".into(),
        "<static-routes><static-route name='%' store-at='hbu'/></static-routes>".into(),
    );
    b.start();
    eventually("the name was noticed", || {
        a.sh("status").success().contains("differs only in case")
    });
    assert!(
        b.sh("status").success().contains("store-at is unused until the hub hbu has been reached")
    );
}
