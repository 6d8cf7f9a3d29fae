//! Tokens and LDAP. `with_external_logins.py` is the issuer, and drives Paho, Proton and grpcio.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use rustix::process::Signal;

use super::tls::Authority;
use super::*;
use crate::harness::{BINARY, eventually, python, repository};

const GRANTS: &str = "<groups><group name='sales'><topic-grants><topic-grant name='sales'/></topic-grants></group></groups>";

fn run_script(node: &Node, part: &str, authority: &Authority) {
    let mut command = python();
    command.arg("tests/system/access/with_external_logins.py").args([
        part,
        BINARY,
        &node.host,
        &authority.path(""),
    ]);
    Process::spawn(&mut command, b"").finish().success();
}

fn assert_logged(node: &Node, causes: &[&str]) {
    let log = node.process().err();
    causes.iter().for_each(|cause| assert!(log.contains(cause), "{cause:?} is not in {log}"));
}

fn with_issuer(authority: &Authority) -> Node {
    let node = secured("r", "", &[], &format!("{GRANTS}ISSUER"));
    authority.issue("issuer", &node.host, "");
    let issuer = format!(
        "<token-issuers><token-issuer name='https://issuer.test' audience='martlet' groups-claim='realm.roles' \
         jwks-url='https://{}:18443/keys' ca='{}' refresh-time='2000'/></token-issuers>",
        node.host,
        authority.path("ca.pem")
    );
    let mut node = node.with_amqp("");
    node.swiftlets = node.swiftlets.replace("ISSUER", &issuer);
    node.started()
}

#[test]
fn clients_log_in_with_tokens_from_an_issuer_whose_key_rotates_until_their_tokens_end() {
    let authority = Authority::new();
    let mut node = with_issuer(&authority);
    run_script(&node, "tokens", &authority);
    // The durable keeps its owner's groups, though no token is at hand any more.
    node.kill();
    node.start();
    node.publish("sales", "after");
    assert_eq!(node.depth("app$d"), 1);
}

#[test]
fn every_bad_token_is_refused_and_only_the_log_says_why() {
    let authority = Authority::new();
    let node = with_issuer(&authority);
    run_script(&node, "bad_tokens", &authority);
    assert_logged(
        &node,
        &[
            "the token has expired",
            "not valid yet",
            "the token's audience is not",
            "no valid claim exp",
            "no valid claim aud",
            "\"https://other.test\" is not in token-issuers",
            "algorithm HS256 is not among",
            "algorithm RS512 is not among",
            "malformed, or is not signed",
            "no key of its issuer has signed",
            "is reserved, or is in the file",
            "\"sub\" is not a text",
            "is not a list of texts",
            "more than 256 groups",
            "larger than 32 KiB",
            "cannot be had",
        ],
    );
    assert!(!node.process().err().contains("eyJ"));
}

const PEOPLE: &str = "\
dn: dc=test\nobjectClass: organization\nobjectClass: dcObject\no: test\ndc: test\n
dn: cn=reader,dc=test\nobjectClass: person\ncn: reader\nsn: x\nuserPassword: reader-pw\n
dn: uid=alice,dc=test\nobjectClass: inetOrgPerson\nuid: alice\ncn: x\nsn: x\nuserPassword: alice-pw\n
dn: uid=b(o)b*,dc=test\nobjectClass: inetOrgPerson\nuid: b(o)b*\ncn: x\nsn: x\nuserPassword: bob-pw\n
dn: uid=root,dc=test\nobjectClass: inetOrgPerson\nuid: root\ncn: x\nsn: x\nuserPassword: other-pw\n
dn: cn=one,dc=test\nobjectClass: inetOrgPerson\nuid: twin\ncn: one\nsn: x\nuserPassword: twin-pw\n
dn: cn=two,dc=test\nobjectClass: inetOrgPerson\nuid: twin\ncn: two\nsn: x\nuserPassword: twin-pw\n
dn: cn=sales,dc=test\nobjectClass: groupOfNames\ncn: sales\nmember: uid=alice,dc=test\nmember: uid=b(o)b*,dc=test\n
dn: cn=viewer,dc=test\nobjectClass: groupOfNames\ncn: viewer\nmember: uid=alice,dc=test\n";

/// Debian's slapd, with StartTLS on 11389 and TLS on 11636. It lets a bind with no password succeed.
fn slapd(host: &str, authority: &Authority) -> Process {
    let (root, folder) = (repository(".deps/slapd"), authority.path(""));
    authority.issue("ldap", host, "");
    let schemas = ["core", "cosine", "inetorgperson"]
        .map(|name| format!("include {}/etc/ldap/schema/{name}.schema\n", root.display()));
    let settings = format!(
        "{}modulepath {}/usr/lib/ldap\nmoduleload back_mdb\nallow bind_anon_dn\nsecurity tls=1\n\
         TLSCertificateFile {folder}ldap.pem\nTLSCertificateKeyFile {folder}ldap.key\n\
         database mdb\nsuffix dc=test\ndirectory {folder}\n\
         access to attrs=userPassword by anonymous auth\naccess to * by dn=cn=reader,dc=test read by * auth\n",
        schemas.concat(),
        root.display()
    );
    fs::write(authority.path("slapd.conf"), settings).unwrap();
    let command = |arguments: &[&str]| {
        let mut command = Command::new(root.join("usr/sbin/slapd"));
        command.env(
            "LD_LIBRARY_PATH",
            root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH)),
        );
        command.args(arguments).args(["-f", &authority.path("slapd.conf")]);
        command
    };
    Process::spawn(&mut command(&["-T", "add"]), PEOPLE.as_bytes()).finish().success();
    let server = Process::spawn(
        &mut command(&["-d", "0", "-h", &format!("ldap://{host}:11389 ldaps://{host}:11636")]),
        b"",
    );
    eventually("slapd listened", || TcpStream::connect((host, 11636)).is_ok());
    server
}

fn with_directory(url: &str, trusted: &Authority, attributes: &str) -> Node {
    let ldap = format!(
        "<ldap url='{url}' ca='{}' bind-dn='cn=reader,dc=test' bind-password='reader-pw' user-base='dc=test' group-base='dc=test' {attributes}/>",
        trusted.path("ca.pem")
    );
    secured("r", "", &[], &format!("{GRANTS}{ldap}")).with_amqp("").started()
}

#[test]
fn clients_log_in_against_slapd_and_a_name_stays_text_in_the_filter() {
    let (authority, host) = (Authority::new(), Node::new("").host);
    let _slapd = slapd(&host, &authority);
    for url in [format!("ldap://{host}:11389"), format!("ldaps://{host}:11636")] {
        let node = with_directory(&url, &authority, "");
        run_script(&node, "ldap", &authority);
        assert_logged(
            &node,
            &[
                "is wrong",
                "the password is empty",
                "no such user",
                "several entries",
                "is in the file",
            ],
        );
        assert!(
            !node.process().err().contains("-pw")
                && !node.sh("config export").success().contains("-pw")
        );
    }
    let stranger = Authority::new();
    let node = with_directory(&format!("ldaps://{host}:11636"), &stranger, "");
    node.run_as("alice", "status").fails_with("cannot be checked now");
    assert_logged(&node, &["invalid peer certificate"]);
}

#[test]
fn a_directory_that_is_down_holds_up_only_the_logins_that_need_it() {
    let (authority, host) = (Authority::new(), Node::new("").host);
    let slapd = slapd(&host, &authority);
    let node = with_directory(
        &format!("ldaps://{host}:11636"),
        &authority,
        "timeout='4000' cache-time='600000'",
    );
    node.run_as("alice", "status").success();
    slapd.signal(Signal::STOP);
    let waiting =
        Vec::from_iter((0..40).map(|number| node.spawn_as(&format!("user{number}"), "status")));
    node.run_as("alice", "pub sales remembered").success();
    node.run_as("root", "pub sales local").success();
    node.sh("status --user alice --password wrong").fails_with("cannot be checked now");
    waiting.into_iter().for_each(|login| login.finish().fails_with("cannot be checked now"));
    assert_logged(&node, &["LDAP: no answer within 4s"]);
    // A reload forgets the logins that are remembered.
    node.reload();
    node.run_as("alice", "status").fails_with("cannot be checked now");
    slapd.signal(Signal::CONT);
    node.run_as("alice", "status").success();
}

#[test]
fn no_password_goes_to_a_directory_without_tls_and_no_answer_harms_the_router() {
    let (authority, host) = (Authority::new(), Node::new("").host);
    let listener = TcpListener::bind((&*host, 11389)).unwrap();
    let node = with_directory(&format!("ldap://{host}:11389"), &authority, "");
    // A refusal of StartTLS, a response with no fields, and no LDAP at all.
    let answers: [&[u8]; 3] = [
        b"0\x0c\x02\x01\x01\x78\x07\x0a\x01\x02\x04\0\x04\0",
        b"0\x05\x02\x01\x01\x78\0",
        b"HTTP/1.1 400 No\r\n\r\n",
    ];
    for answer in answers {
        let (login, mut connection) =
            (node.spawn_as("alice", "status"), listener.accept().unwrap().0);
        connection.peek(&mut [0]).unwrap();
        connection.write_all(answer).unwrap();
        login.finish().fails_with("cannot be checked now");
        let mut received = [0; 1000];
        let count = connection.peek(&mut received).unwrap();
        assert!(!String::from_utf8_lossy(&received[..count]).contains("-pw"));
    }
    node.sh("status").success();
}
