//! `martlet network renew`: new certificates, and the three steps to a new authority.
//!
//! A router keeps its key. So a renewal replaces one file, which holds no secret.

use std::path::PathBuf;

use super::certificates::Authority;
use super::deploy;
use super::folder::{Folder, NEXT_KEY, Trust, read_key};
use super::output::{Mode, Output};
use crate::cli::outcome::Outcome;

#[derive(clap::Args)]
pub struct Args {
    /// The folder that `martlet init` wrote
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The routers to renew [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Take the next of the three steps to a new authority
    #[arg(long, conflicts_with = "names")]
    authority: bool,
    /// Take that step although `martlet network deploy` has not brought the last to every router
    #[arg(long, requires = "authority")]
    force: bool,
}

fn reissue(folder: &mut Folder, names: &[String], signer: &Authority) -> Outcome<()> {
    let mut certificates = Vec::new();
    for name in names {
        let (old, path) = (&folder.routers[name], folder.path.join(name).join("router.key"));
        let key = read_key(&path)?;
        if !old.is_for_key(&key) {
            return Err(format!("{path:?} does not go with the certificate beside it").into());
        }
        certificates.push(signer.sign(name, &old.hosts, &key)?);
    }
    folder.issued.extend(certificates.iter().cloned());
    folder.undeployed.extend(names.iter().cloned());
    let mut output = Output::new(&folder.path)?;
    folder.add_records(&mut output);
    for certificate in certificates {
        output.add(format!("{}/router.pem", certificate.name), certificate.pem(), Mode::Public);
    }
    output.write()
}

/// Writes the authorities into every router's folder, after the files that `output` has already.
/// The network's own copies come last, so a step that is cut short is taken again.
pub fn distribute(
    folder: &mut Folder,
    authorities: &[Authority],
    mut output: Output,
) -> Outcome<()> {
    folder.undeployed = folder.routers.keys().cloned().collect();
    folder.add_records(&mut output);
    let trust = Trust::of(authorities)?;
    folder
        .routers
        .keys()
        .map(String::as_str)
        .chain([""])
        .for_each(|within| trust.add(within, &mut output));
    output.write()
}

fn next_step(folder: &mut Folder, mut authorities: Vec<Authority>) -> Outcome<&'static str> {
    let (mut output, newest) = (Output::new(&folder.path)?, &authorities[authorities.len() - 1]);
    if authorities.len() == 1 {
        output.add("ca.key", newest.key(), Mode::Secret);
        authorities.push(Authority::new()?);
        output.add(NEXT_KEY, authorities[1].key(), Mode::Secret);
        distribute(folder, &authorities, output)?;
        Ok(
            "Step 1 of 3: every router's ca.pem now has the new authority beside the old one.\nBefore step 2, give ca.pem to every client too.",
        )
    } else if !folder.routers.values().all(|certificate| newest.has_issued(certificate)) {
        reissue(folder, &folder.select(&[])?, newest)?;
        Ok("Step 2 of 3: every router's router.pem is now from the new authority.")
    } else {
        distribute(folder, std::slice::from_ref(newest), output)?;
        std::fs::rename(folder.path.join(NEXT_KEY), folder.path.join("ca.key"))?;
        Ok("Step 3 of 3: the old authority is gone from every router's ca.pem.")
    }
}

pub fn run(Args { folder: path, names, authority, force }: Args) -> Outcome<String> {
    let mut folder = Folder::open(&path)?;
    let authorities = folder.authorities()?;
    if !authority {
        let (names, signer) = (folder.select(&names)?, folder.signer(&authorities));
        reissue(&mut folder, &names, signer)?;
        return Ok(format!(
            "Certificates renewed: {}.\n{}",
            names.len(),
            deploy::advice(&folder, "router.pem")?
        ));
    } else if authorities.len() > 1 && !folder.undeployed.is_empty() && !force {
        return Err(format!(
            "the last step has not been deployed to {}, and the next would lock them out; \
             run `martlet network deploy`, or add --force if you have copied the files and reloaded",
            deploy::listed(folder.undeployed.iter())
        )
        .into());
    }
    let step = next_step(&mut folder, authorities)?;
    let again =
        if folder.path.join(NEXT_KEY).exists() { "Then run this command again.\n" } else { "" };
    Ok(format!("{step}\n{}{again}", deploy::advice(&folder, "ca.pem, crl.pem and router.pem")?))
}
