//! All the files of one new router, and the command that starts it.

use std::fmt::Write as _;
use std::path::Path;

use rcgen::KeyPair;

use super::certificates::{Authority, Issued};
use super::folder::Trust;
use super::logins::Logins;
use super::output::{Mode, Output, quoted};
use super::plan::{LOGINS, Plan, Router};
use super::settings;
use crate::cli::outcome::Outcome;

/// What the new routers of one command have in common.
pub struct NewRouters<'a> {
    pub plan: &'a Plan,
    pub options: settings::Options,
    pub signer: &'a Authority,
    pub trust: Trust,
    pub also_hosts: &'a [String],
}

impl NewRouters<'_> {
    /// Adds a router's folder and its logins, and returns its certificate.
    pub fn add(&self, router: &Router, logins: &Logins, output: &mut Output) -> Outcome<Issued> {
        let (name, key) = (&router.name, KeyPair::generate()?);
        // A certificate proves each name in it, so a host with another router's name is left out.
        let is_own =
            |host: &&String| self.plan.router(host).is_none_or(|named| named.name == *name);
        let hosts = router
            .places
            .iter()
            .map(|place| &place.host)
            .chain(self.also_hosts.iter().filter(is_own));
        let certificate = self.signer.sign(name.as_str(), hosts, &key)?;
        self.trust.add(name.as_str(), output);
        output.add(format!("{name}/router.pem"), certificate.pem(), Mode::Public);
        output.add(format!("{name}/router.key"), key.serialize_pem(), Mode::Secret);
        for index in 0..if router.has_one_file() { 1 } else { router.places.len() } {
            let xml = settings::file(self.plan, (router, index), &self.options, &logins.users);
            output.add(router.file(index), xml, Mode::Secret);
        }
        logins.add(router, &Path::new(LOGINS).join(name.as_str()), output)?;
        Ok(certificate)
    }
}

/// A line for each of the router's processes.
pub fn run_commands(folder: &Path, router: &Router) -> Outcome<String> {
    let mut text = String::new();
    for (index, place) in router.places.iter().enumerate() {
        let instance =
            if router.places.len() > 1 { format!(" --instance {index}") } else { String::new() };
        writeln!(
            text,
            "  martlet run {}{instance}    # on {}",
            quoted(folder.join(router.file(index)))?,
            place.host
        )?;
    }
    Ok(text)
}
