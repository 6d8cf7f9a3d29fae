//! Tests of the settings for tokens and LDAP, and of the default route filter.

use super::*;

fn parse(swiftlet: &str, inside: &str) -> Result<Config, String> {
    let xml =
        format!("<router name='r'><swiftlet name='sys${swiftlet}'>{inside}</swiftlet></router>");
    parse_whole(&xml)
}

fn parse_whole(xml: &str) -> Result<Config, String> {
    let parsed = Config::parse(xml.as_bytes(), &|_| Some("secret".into()));
    parsed.map(|(config, _)| config).map_err(|errors| errors.to_string())
}

fn issuer(attributes: &str) -> String {
    format!("<token-issuers><token-issuer name='i' {attributes}/></token-issuers>")
}

#[test]
fn a_setting_that_would_weaken_a_login_is_refused() {
    let ldap = |attributes: &str| format!("<ldap url='ldaps://h' user-base='dc=a' {attributes}/>");
    for (inside, cause) in [
        (issuer("jwks-url='https://h'"), "audience is required"),
        (issuer("audience='a'"), "exactly one of"),
        (issuer("audience='a' jwks-url='http://h/keys'"), "must start with https://"),
        (issuer("audience='a' jwks-url='https://u:p@h/keys'"), "cannot hold a login"),
        (issuer("audience='a' jwks-url='https://h' algorithms='RS256,HS256'"), "each must be"),
        (issuer("audience='a' jwks-url='https://h' algorithms='none'"), "each must be"),
        (issuer("audience='a' jwks-file='Cargo.toml'"), "not a JWKS document"),
        (issuer("audience='a' public-key-file='Cargo.toml'"), "no RSA, EC or Ed25519 public key"),
        (ldap("user-filter='(uid=alice)'"), "must hold {user}"),
        (ldap("user-filter='(uid={user}'"), "not an LDAP filter"),
        (ldap("group-filter='(member={dn})'"), "need group-base"),
        (ldap("bind-dn='cn=a'"), "go together"),
        (ldap("") + &ldap(""), "only one"),
        ("<ldap url='ldapi:///' user-base='dc=a'/>".into(), "must be ldaps://"),
    ] {
        let error = parse("authentication", &inside).unwrap_err();
        assert!(error.contains(cause), "{inside}: {error}");
    }
}

#[test]
fn the_export_reads_back_the_same() {
    let ldap = "<ldap url='ldap://h:1' bind-dn='cn=a' bind-password='secret' user-base='dc=a' group-base='dc=b' \
        group-filter='(&amp;(objectClass=posixGroup)(memberUid={user}))' timeout='100' cache-time='0'/>";
    let inside = issuer(
        "audience='a' jwks-url='http://localhost/k' algorithms='EdDSA, PS256' user-claim='email'",
    ) + ldap;
    let config = parse("authentication", &inside).unwrap();
    assert_eq!(parse_whole(&config.to_xml().unwrap()).unwrap().auth, config.auth);

    let config =
        parse("routing", "<filters><filter name='%' type='include_by_hop'/></filters>").unwrap();
    let filter = parse_whole(&config.to_xml().unwrap()).unwrap().routing.default_filter.unwrap();
    assert!(filter.include && filter.by_hop);
}
