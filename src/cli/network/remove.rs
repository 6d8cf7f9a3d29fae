//! `martlet network remove`, which revokes every certificate that a router has had.

use std::path::PathBuf;

use super::deploy;
use super::folder::Folder;
use super::output::Output;
use super::renew::distribute;
use super::survey::Surveyed;
use crate::cli::outcome::Outcome;

#[derive(clap::Args)]
pub struct Args {
    /// The folder that `martlet init` wrote
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The router to remove
    name: String,
}

pub fn run(Args { folder: path, name }: Args) -> Outcome<String> {
    let mut folder = Folder::open(&path)?;
    let (mut authorities, mut count) = (folder.authorities()?, 0);
    for authority in &mut authorities {
        for certificate in folder.issued.iter().filter(|own| own.name == name) {
            if authority.has_issued(certificate) && !authority.revoked.contains(&certificate.serial)
            {
                authority.revoked.push(certificate.serial.clone());
                count += 1;
            }
        }
    }
    if count == 0 {
        return Err(format!("{path:?} has no router {name:?}, or it has been removed").into());
    }
    folder.routers.remove(&name);
    let others = Surveyed::all(&folder)?;
    let names = |test: &dyn Fn(&Surveyed) -> bool| {
        Vec::from_iter(others.iter().filter(|own| test(own)).map(|own| own.name.to_string()))
    };
    let (unguarded, dependants) = (names(&Surveyed::lacks_crl), names(&|own| own.dials(&name)));
    distribute(&mut folder, &authorities, Output::new(&path)?)?;
    if !dependants.is_empty() {
        eprintln!("warning: these routers dial {name}: {}", deploy::listed(dependants.iter()));
    }
    if !unguarded.is_empty() {
        return Err(format!(
            "the certificates are revoked in crl.pem, but {} would still admit {name}: add crl=\"crl.pem\" to each <tls> \
             in their sys$routing, copy that file and crl.pem to them, and reload",
            deploy::listed(unguarded.iter())
        )
        .into());
    }
    Ok(format!(
        "Certificates of {name} revoked: {count}.\n{}Then, to forget it and the messages that wait for it:\n  martlet router delete {name} --everywhere\n",
        deploy::advice(&folder, "crl.pem")?
    ))
}
