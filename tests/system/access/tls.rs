//! TLS and mutual TLS, on listeners and on links.

use std::fs;
use std::process::Command;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::*;
use crate::harness::{eventually, martlet};

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    pub fn new() -> Self {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer =
            CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, folder: tempfile::tempdir().unwrap() };
        fs::write(authority.path("ca.pem"), authority.issuer.pem()).unwrap();
        authority
    }

    pub fn path(&self, file: &str) -> String {
        self.folder.path().join(file).to_str().unwrap().into()
    }

    /// Writes `NAME.pem` and `NAME.key`, and returns a `<tls>` that uses them.
    pub fn issue(&self, name: &str, host: &str, attributes: &str) -> String {
        self.issue_with(name, CertificateParams::new([host.to_owned()]).unwrap(), attributes)
    }

    fn issue_with(
        &self,
        name: &str,
        mut parameters: CertificateParams,
        attributes: &str,
    ) -> String {
        let key = KeyPair::generate().unwrap();
        parameters.distinguished_name.push(DnType::CommonName, name);
        let [certificate, key_file] =
            ["pem", "key"].map(|ending| self.path(&format!("{name}.{ending}")));
        fs::write(&certificate, parameters.signed_by(&key, &self.issuer).unwrap().pem()).unwrap();
        fs::write(&key_file, key.serialize_pem()).unwrap();
        format!(
            "<tls certificate='{certificate}' key='{key_file}' ca='{}' {attributes}/>",
            self.path("ca.pem")
        )
    }

    pub fn flags(&self, name: &str) -> String {
        format!("--tls-cert {0}.pem --tls-key {0}.key", self.path(name))
    }
}

fn with_tls(authority: &Authority, attributes: &str) -> Node {
    let mut node = Node::new("r");
    node.tls = authority.issue("server", &node.host, attributes);
    let users = "<users><user name='root' group='admin' password='root-pw'/><user name='till'/></users>\
                 <groups><group name='public'><topic-grants><topic-grant name='t'/></topic-grants></group></groups>";
    node.swiftlets += &swiftlet("authentication", "authentication-enabled='true'", users);
    node.environment = vec![("MARTLET_TLS_CA", authority.path("ca.pem"))];
    node.with_mqtt("").started()
}

#[test]
fn a_certificate_stands_for_its_user_on_every_listener() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let node = with_tls(&authority, "");
    for name in ["till", "root", "unlisted"] {
        authority.issue(name, "unused", "");
        stranger.issue(name, "unused", "");
    }
    let subscriber = node
        .sub(&format!("t --count 2 {}", authority.flags("till")).split(' ').collect::<Vec<_>>());
    let mut mosquitto = Command::new("mosquitto_pub");
    mosquitto.args([
        "-h",
        &node.host,
        "-p",
        "11883",
        "-t",
        "t",
        "-q",
        "1",
        "-s",
        "--cafile",
        &authority.path("ca.pem"),
    ]);
    mosquitto.args(["--cert", &authority.path("till.pem"), "--key", &authority.path("till.key")]);
    let large = "x".repeat(300_000);
    Process::spawn(&mut mosquitto, large.as_bytes()).finish().success();
    node.sh(&format!("pub t second {}", authority.flags("till"))).success();
    assert!(subscriber.finish().success() == format!("{large}\nsecond\n"));
    node.sh(&format!("status {}", authority.flags("root"))).success();

    node.sh(&format!("status {}", authority.flags("till")))
        .fails_with("log in as an administrator");
    node.sh(&format!("pub t x {}", authority.flags("unlisted")))
        .fails_with("not authorized (2035)");
    node.sh(&format!("pub t x --user root {}", authority.flags("till")))
        .fails_with("not authorized (2035)");
    node.sh(&format!("pub t x {}", stranger.flags("till"))).fails_with("cannot reach");
    node.run_as("root", "status").fails_with("cannot reach");
    martlet(&["pub", "t", "x", "--server", &node.server()]).fails_with("cannot reach");
}

#[test]
fn a_new_certificate_is_used_without_dropping_clients_and_a_bad_one_is_not() {
    let (old, new) = (Authority::new(), Authority::new());
    let mut node = with_tls(&old, "client-certificate='optional'");
    let subscriber = node.spawn_as("root", "sub t --count 1");
    subscriber.wait_for_log("subscribed to");
    new.issue("server", &node.host, "");
    fs::copy(new.path("server.key"), old.path("server.key")).unwrap();
    node.run_as("root", "reload").fails_with("does not go with the certificate");
    fs::copy(new.path("server.pem"), old.path("server.pem")).unwrap();
    node.run_as("root", "status").fails_with("certificate");
    node.environment = vec![("MARTLET_TLS_CA", new.path("ca.pem"))];
    node.run_as("root", "pub t renewed").success();
    let finished = subscriber.finish();
    assert!(
        finished.out == "renewed\n" && !finished.err.contains("connection lost"),
        "{finished:?}"
    );
}

#[test]
fn a_link_needs_certificates_in_the_routers_own_names() {
    let authority = Authority::new();
    let listening = |name| {
        let mut node = Node::new(name);
        node.listener.1 = authority.issue(name, "unused", "");
        node.started()
    };
    let dialling = |name, other: &Node| {
        let mut node = Node::new(name).dialling(other);
        node.connectors[0] = node.connectors[0]
            .replace("/>", &format!(">{}</connector>", authority.issue(name, "unused", "")));
        node.started()
    };
    // A router does not start with another's certificate, but its files can be replaced later.
    let swap = |name: &str, certified: &str| {
        authority.issue(certified, "unused", "");
        for ending in ["pem", "key"] {
            let path = |name| authority.path(&format!("{name}.{ending}"));
            fs::rename(path(certified), path(name)).unwrap();
        }
    };
    let refused = |node: &Node, cause: &str| {
        eventually(cause, || {
            node.ask("status")["connectors"][0]["problem"]
                .as_str()
                .is_some_and(|problem| problem.contains(cause))
        })
    };
    let mut hub = listening("hub");
    dialling("edge", &hub).reaches(&hub);
    hub.stop();
    let bank = dialling("bank", &hub);
    swap("bank", "shop");
    hub.start();
    refused(&bank, "the certificate of the router bank is not in its name");
    let posing = listening("posing");
    swap("posing", "other");
    refused(&dialling("edge2", &posing), "the certificate of the router posing is not in its name");
    let plain = Node::new("plain").dialling(&hub).started();
    hub.process().wait_for_log("no TLS handshake");
    assert!(plain.route_to("hub").is_null());
}

#[test]
fn check_names_what_is_wrong_with_a_certificate_and_status_warns_before_it_expires() {
    let (authority, day) = (Authority::new(), Duration::from_secs(24 * 3600));
    let lasting_until = |end: SystemTime| {
        let mut parameters = CertificateParams::default();
        parameters.not_after = end.into();
        authority.issue_with("r", parameters, "")
    };
    let mut node = Node::new("r");
    node.listener.1 = lasting_until(SystemTime::now() - day);
    martlet(&["check", &node.file()]).fails_with("r.pem\" expired at 20");
    node.listener.1 = authority.issue("other", "unused", "");
    martlet(&["check", &node.file()])
        .fails_with("is for [\"other\", \"unused\"], and not for the router r");

    node.listener.1 = authority.issue("r", "unused", "");
    let mut der = martlet::tls::certificates(authority.path("r.pem").as_ref()).unwrap()[0].to_vec();
    let version = der.windows(5).position(|own| own == [0xa0, 3, 2, 1, 2]).unwrap() + 4;
    der[version] = 0;
    let encoded = BASE64_STANDARD.encode(der);
    let pem = format!("-----BEGIN CERTIFICATE-----\n{encoded}\n-----END CERTIFICATE-----\n");
    fs::write(authority.path("r.pem"), pem).unwrap();
    martlet(&["check", &node.file()]).fails_with("is of X.509 version 1");

    node.listener.1 = lasting_until(SystemTime::now() + day);
    assert!(node.started().sh("status").success().contains("r.pem\" expires at 20"));
}
