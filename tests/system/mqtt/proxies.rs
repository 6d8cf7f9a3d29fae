//! Listeners behind a load balancer that speaks the PROXY protocol.

use super::raw::*;
use crate::harness::{Node, swiftlet};

/// The tests' connections come from 127.0.0.1. The listener admits only the network 192.0.2.0/24.
fn behind(proxies: &str) -> Node {
    let mut node = Node::new("r");
    let listener = format!(
        "<listeners><listener name='l' bindaddress='{}' port='11883' proxy-protocol='{proxies}'>\
         <host-access-list><host-access-entry name='192.0.2.0/24'/></host-access-list></listener></listeners>",
        node.host
    );
    node.swiftlets += &swiftlet("mqtt", "", &listener);
    node.started()
}

fn connect_after(node: &Node, header: &[u8], id: &str) -> std::io::Result<Raw> {
    Raw::try_connect(&node.host, &[header, &connect(id, 0, &[], (0, &[]))].concat())
}

#[test]
fn a_listed_proxy_names_its_client_and_the_host_list_judges_that() {
    let node = behind("10.9.9.9, 127.0.0.0/8");
    let version_2 = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x08\x7f\0\0\x01\0\x50\x07\x5b";
    let _first =
        connect_after(&node, b"PROXY TCP4 192.0.2.7 127.0.0.1 80 1883\r\n", "one").unwrap();
    let _second = connect_after(&node, version_2, "two").unwrap();
    let clients = node.sh("clients").success();
    assert!(clients.contains("192.0.2.7") && clients.contains("192.0.2.8"), "{clients}");

    assert!(connect_after(&node, b"PROXY TCP4 198.51.100.1 127.0.0.1 80 1883\r\n", "x").is_err());
    node.process().wait_for_log("refused 198.51.100.1: it is not in the host access list");
    assert!(connect_after(&node, b"", "with-no-header").is_err());
    node.process().wait_for_log("a listed proxy has sent no PROXY header");
}

#[test]
fn any_other_peer_cannot_claim_an_address() {
    let node = behind("10.9.9.9");
    assert!(connect_after(&node, b"PROXY TCP4 192.0.2.7 127.0.0.1 80 1883\r\n", "one").is_err());
    node.process().wait_for_log("refused 127.");
}
