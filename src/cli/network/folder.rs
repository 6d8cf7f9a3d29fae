//! A network's folder as `martlet init` wrote it, read back. The files are its only state.
//!
//! | File | Holds |
//! |---|---|
//! | `ca.pem`, `crl.pem` | The authorities, the older first, and a revocation list from each |
//! | `ca.key`, `ca-next.key` | The authority's key; during a change of authority, the new one's |
//! | `issued.pem` | Every certificate that has not expired, since a removal must revoke them all |
//! | `undeployed.txt` | The routers that have not been sent the latest change |
//! | `NAME/` | A router's files. It counts as removed if its certificate is revoked |

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use rcgen::KeyPair;

use super::certificates::{Authority, Issued, common_name};
use super::output::{Mode, Output};
use crate::cli::outcome::Outcome;
use crate::tls;

pub const NEXT_KEY: &str = "ca-next.key";
pub const ISSUED: &str = "issued.pem";
pub const UNDEPLOYED: &str = "undeployed.txt";

pub fn read_text(path: &Path) -> Outcome<String> {
    let bytes = crate::cli::login::read(path)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into())
}

fn read_certificates(path: &Path) -> Outcome<Vec<Issued>> {
    let parse =
        |der: &[u8]| Issued::parse(der).map_err(|error| format!("{path:?}: {error}").into());
    tls::certificates(path)?.iter().map(|der| parse(der)).collect()
}

pub fn read_key(path: &Path) -> Outcome<KeyPair> {
    Ok(KeyPair::from_pem(&read_text(path)?)
        .map_err(|_| format!("{path:?} holds no private key in PEM form"))?)
}

/// The serial numbers in the folder's revocation lists, each with its authority's name.
fn read_revocations(path: &Path) -> Outcome<BTreeSet<(String, Vec<u8>)>> {
    let (file, mut revoked) = (path.join("crl.pem"), BTreeSet::new());
    for der in if file.exists() { tls::revocation_lists(&file)? } else { Vec::new() } {
        let (_, list) =
            x509_parser::parse_x509_crl(&der).map_err(|error| format!("{file:?}: {error}"))?;
        let entries = list.iter_revoked_certificates();
        revoked.extend(
            entries.map(|entry| (common_name(list.issuer()), entry.serial().to_bytes_be())),
        );
    }
    Ok(revoked)
}

pub struct Folder {
    pub path: PathBuf,
    /// Each router's certificate, by the router's name.
    pub routers: BTreeMap<String, Issued>,
    pub issued: Vec<Issued>,
    pub undeployed: BTreeSet<String>,
    revoked: BTreeSet<(String, Vec<u8>)>,
    /// Keeps a second command out.
    _lock: File,
}

impl Folder {
    pub fn open(path: &Path) -> Outcome<Self> {
        if !path.join("ca.pem").exists() {
            return Err(format!(
                "{path:?} has no ca.pem; give the folder that `martlet init` wrote"
            )
            .into());
        }
        let lock = File::open(path)?;
        lock.try_lock().map_err(|_| format!("another command is working on {path:?}"))?;
        let (revoked, mut routers) = (read_revocations(path)?, BTreeMap::new());
        let trusted = read_certificates(&path.join("ca.pem"))?;
        let mut issued = if path.join(ISSUED).exists() {
            read_certificates(&path.join(ISSUED))?
        } else {
            Vec::new()
        };
        for entry in fs::read_dir(path)? {
            let folder = entry?.path();
            let file = folder.join("router.pem");
            let Some(certificate) = file.exists().then(|| read_certificates(&file)).transpose()?
            else {
                continue;
            };
            let certificate = certificate[0].clone();
            // A removed router's folder may outlast the authority that revoked it.
            if folder.ends_with(&certificate.name)
                && trusted.iter().any(|authority| authority.name == certificate.issuer)
                && !revoked.contains(&(certificate.issuer.clone(), certificate.serial.clone()))
            {
                issued.extend(
                    issued
                        .iter()
                        .all(|own| own.serial != certificate.serial)
                        .then(|| certificate.clone()),
                );
                routers.insert(certificate.name.clone(), certificate);
            }
        }
        let undeployed = path
            .join(UNDEPLOYED)
            .exists()
            .then(|| read_text(&path.join(UNDEPLOYED)))
            .transpose()?;
        let names =
            undeployed.iter().flat_map(|text| text.lines()).map(|name| name.trim().to_owned());
        let undeployed = names.filter(|name| routers.contains_key(name)).collect();
        Ok(Self { path: path.into(), routers, issued, undeployed, revoked, _lock: lock })
    }

    /// One or, during a change of authority, two. The older comes first.
    pub fn authorities(&self) -> Outcome<Vec<Authority>> {
        let with_key = |certificate: Issued| -> Outcome<Authority> {
            let paths = ["ca.key", NEXT_KEY].map(|file| self.path.join(file));
            let keys: Vec<KeyPair> = paths
                .iter()
                .filter(|path| path.exists())
                .map(|path| read_key(path))
                .collect::<Outcome<_>>()?;
            let key = keys.into_iter().find(|key| certificate.is_for_key(key));
            let key = key.ok_or_else(|| {
                format!(
                    "{:?} is missing, or is not the key of the authority {:?} in ca.pem",
                    paths[0], certificate.name
                )
            })?;
            let mut authority = Authority::existing(certificate, key)?;
            let own =
                self.revoked.iter().filter(|(issuer, _)| *issuer == authority.certificate.name);
            authority.revoked = own.map(|(_, serial)| serial.clone()).collect();
            Ok(authority)
        };
        read_certificates(&self.path.join("ca.pem"))?.into_iter().map(with_key).collect()
    }

    /// The authority that signs now. A new one signs only once every router trusts it, which is when
    /// it has signed for the first.
    pub fn signer<'a>(&self, authorities: &'a [Authority]) -> &'a Authority {
        let is_in_use =
            |authority: &&Authority| self.routers.values().any(|own| authority.has_issued(own));
        authorities.iter().rfind(is_in_use).unwrap_or(&authorities[0])
    }

    /// The routers with these names, or all of them if there is no name.
    pub fn select(&self, names: &[String]) -> Outcome<Vec<String>> {
        match names.iter().find(|name| !self.routers.contains_key(*name)) {
            Some(name) => {
                Err(format!("{:?} has no router {name:?}, or it has been removed", self.path)
                    .into())
            }
            None if names.is_empty() => Ok(self.routers.keys().cloned().collect()),
            None => Ok(BTreeSet::from_iter(names.iter().cloned()).into_iter().collect()),
        }
    }

    /// Adds `issued.pem` and `undeployed.txt` as they are now.
    pub fn add_records(&self, output: &mut Output) {
        let current =
            String::from_iter(self.issued.iter().filter(|own| !own.is_expired).map(Issued::pem));
        if !current.is_empty() {
            output.add(ISSUED, current, Mode::Public);
        }
        output.add(
            UNDEPLOYED,
            self.undeployed.iter().map(|name| format!("{name}\n")).collect(),
            Mode::Public,
        );
    }
}

/// The contents of `ca.pem` and `crl.pem`.
pub struct Trust {
    authorities: String,
    revocations: String,
}

impl Trust {
    pub fn of(authorities: &[Authority]) -> Outcome<Self> {
        Ok(Self {
            authorities: authorities.iter().map(|authority| authority.certificate.pem()).collect(),
            revocations: authorities
                .iter()
                .map(Authority::revocation_list)
                .collect::<Outcome<_>>()?,
        })
    }

    /// `within` is a router's name, or is empty for the network's own copies.
    pub fn add(&self, within: &str, output: &mut Output) {
        output.add(Path::new(within).join("crl.pem"), self.revocations.clone(), Mode::Public);
        output.add(Path::new(within).join("ca.pem"), self.authorities.clone(), Mode::Public);
    }
}
