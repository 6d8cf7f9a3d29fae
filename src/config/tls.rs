//! The `<tls>` of a listener, a connector or the instances. Its files are loaded here, so that
//! `martlet check` finds a bad file, and a reload with a bad file changes nothing.

use jiff::Timestamp;

use super::reader::Reader;
use crate::tls::TlsFiles;

pub const PLAIN_SOCKETS: &str = "com.swiftmq.net.PlainSocketFactory";
pub const TLS_SOCKETS: &str = "com.swiftmq.net.JSSESocketFactory";

/// What SwiftMQ's `socketfactory-class` asks for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum SocketFactory {
    #[default]
    Plain,
    Tls,
}

impl SocketFactory {
    pub fn read(reader: &Reader<'_>) -> Self {
        let choices = [(PLAIN_SOCKETS, Self::Plain), (TLS_SOCKETS, Self::Tls)];
        reader.choice("socketfactory-class", &choices).unwrap_or_default()
    }
}

/// Reads a listener's `<tls>`. `of_template` comes from the listener's connection template.
pub fn of_listener(listener: &Reader<'_>, of_template: SocketFactory) -> Option<TlsFiles> {
    read(listener, of_template, |tls, files| {
        let optional = tls.choice("client-certificate", &[("required", false), ("optional", true)]);
        if optional.is_some() && files.ca.is_none() {
            return tls
                .error("client-certificate needs the ca that signs the clients' certificates");
        }
        files.certificate_optional = optional == Some(true);
        if let Err(problem) = files.server_config() {
            tls.error(problem);
        }
    })
}

pub fn of_connector(connector: &Reader<'_>) -> Option<TlsFiles> {
    read(connector, SocketFactory::Plain, |tls, files| {
        if let Err(problem) = files.dialler_config() {
            tls.error(problem);
        }
    })
}

/// For a `<tls>` with which the router both listens and dials, and shows its certificate either
/// way: that of the instances, or that of remote administration.
pub fn of_both_ends(swiftlet: &Reader<'_>) -> Option<TlsFiles> {
    read(swiftlet, SocketFactory::Plain, |tls, files| {
        if let Err(problem) = files.server_config().and(files.dialler_config()) {
            tls.error(problem);
        }
    })
}

/// Reads the `<tls>` in `parent`. `complete` reads the attributes that only this kind of parent
/// has, and tries the files.
fn read(
    parent: &Reader<'_>,
    of_template: SocketFactory,
    complete: impl Fn(&Reader<'_>, &mut TlsFiles),
) -> Option<TlsFiles> {
    let mut found = None;
    parent.each("tls", |tls| {
        let (certificate, key) = (tls.path("certificate"), tls.path("key"));
        if certificate.is_some() != key.is_some() {
            tls.error("certificate and key go together");
        }
        let mut files = TlsFiles {
            certificate_and_key: certificate.zip(key),
            ca: tls.path("ca"),
            crl: tls.path("crl"),
            certificate_optional: false,
        };
        if files.crl.is_some() && files.ca.is_none() {
            tls.error("crl needs the ca whose revocation lists it holds");
        }
        complete(tls, &mut files);
        if let Some(certificate) = files.own_certificate() {
            let (now, start) = (Timestamp::now(), *certificate.valid.start());
            certificate.check_not_expired(now).unwrap_or_else(|problem| tls.error(problem));
            // Only a warning, since this machine's clock may be behind.
            if now < start {
                tls.warn(format!(
                    "the certificate {:?} is not valid until {start}",
                    certificate.path
                ));
            }
        }
        if found.replace(files).is_some() {
            tls.error("there can be only one");
        }
    });
    if [SocketFactory::read(parent), of_template].contains(&SocketFactory::Tls) && found.is_none() {
        parent.error(
            "socketfactory-class asks for TLS, and Martlet cannot read Java's key stores: \
             add <tls certificate=\"...\" key=\"...\" ca=\"...\"/> with PEM files",
        );
    }
    found
}
