//! `martlet network add`. It changes no other router's files.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::folder::{Folder, Trust};
use super::logins::Logins;
use super::output::{Output, quoted};
use super::plan::{LOGINS, Plan, RouterArg};
use super::router_files::{NewRouters, run_commands};
use super::settings::Options;
use super::survey::Surveyed;
use crate::cli::outcome::Outcome;

#[derive(clap::Args)]
pub struct Args {
    /// The folder that `martlet init` wrote
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// NAME, NAME=HOST, or NAME=HOST,HOST,HOST for a router that is replicated
    #[arg(value_name = "ROUTER", value_parser = RouterArg::parse)]
    router: RouterArg,
    /// The router that it dials; give two for a second way
    #[arg(long = "hub", value_name = "NAME", value_delimiter = ',')]
    hubs: Vec<String>,
    /// Another name or address that its certificate is for
    #[arg(long = "also-host", value_name = "HOST", value_parser = crate::config::check_host)]
    also_hosts: Vec<String>,
}

/// The new router follows its hubs: it takes their hop limit and their isolation, and lets in whom
/// they let in. A hub that may administer any other router may administer this one too.
fn options(all: &[Surveyed], hubs: &[&Surveyed]) -> Options {
    let named = BTreeSet::from_iter(all.iter().flat_map(Surveyed::administrators));
    let administering_hubs =
        hubs.iter().map(|hub| hub.name.as_str()).filter(|hub| named.contains(hub));
    let administrators = BTreeSet::from_iter(
        hubs.iter().flat_map(|hub| hub.administrators()).chain(administering_hubs),
    );
    Options {
        administrators: administrators.into_iter().map(Into::into).collect(),
        hop_limit: hubs.iter().filter_map(|hub| hub.hop_limit()).max(),
        trunk: hubs.iter().find_map(|hub| hub.trunk()),
        ..Options::default()
    }
}

pub fn run(Args { folder: path, mut router, hubs, also_hosts }: Args) -> Outcome<String> {
    router.hubs = BTreeSet::from_iter(hubs.into_iter().chain(router.hubs)).into_iter().collect();
    let mut folder = Folder::open(&path)?;
    if router.hubs.is_empty() {
        return Err("say which router it dials, with --hub NAME".into());
    } else if path.join(router.name.as_str()).exists() {
        let name = &router.name;
        return Err(match folder.routers.contains_key(name.as_str()) {
            true => format!("the network has a router {name} already"),
            false => format!(
                "{:?} is taken; if that router was removed, delete its folder and {LOGINS}/{name}",
                path.join(name.as_str())
            ),
        }
        .into());
    }
    if let Some(other) =
        folder.routers.keys().find(|own| own.eq_ignore_ascii_case(router.name.as_str()))
    {
        return Err(
            format!("the network has a router {other}, whose name differs only in case").into()
        );
    }
    let all = Surveyed::all(&folder)?;
    let hubs = Vec::from_iter(all.iter().filter(|own| router.hubs.contains(&own.name.to_string())));
    if let Some(hub) = hubs.iter().find(|hub| hub.relays_nothing()) {
        return Err(format!(
            "{} cannot be a hub, since its route filter tells its neighbours of no other router",
            hub.name
        )
        .into());
    } else if let Some(hub) = hubs.iter().find(|hub| hub.to_router().places.is_empty()) {
        return Err(format!(
            "the file of {} does not say at which host and port it can be dialled",
            hub.name
        )
        .into());
    }
    let (authorities, options) = (folder.authorities()?, options(&all, &hubs));
    let mut plan = Plan { routers: all.iter().map(Surveyed::to_router).collect() };
    let name = plan.add(&router, 1)?.name.clone();
    let (new, mut output) = (&plan.routers[all.len()], Output::new(&path)?);
    let administrators = match &options.administrators[..] {
        [] => "No other router may administer it.".into(),
        names => format!("{} may administer it.", names.join(" and ")),
    };
    let routers = NewRouters {
        plan: &plan,
        options,
        signer: folder.signer(&authorities),
        trust: Trust::of(&authorities)?,
        also_hosts: &also_hosts,
    };
    folder.issued.push(routers.add(new, &Logins::new()?, &mut output)?);
    output.check_all_are_new()?;
    folder.add_records(&mut output);
    output.write()?;
    Ok(format!(
        "Copy {} to its host, and there run:\n{}\nNo other router needs a new file or a reload. {administrators}\nIts logins are in {}.\n",
        quoted(path.join(name.as_str()))?,
        run_commands(&path, new)?,
        quoted(path.join(LOGINS).join(name.as_str()))?,
    ))
}
