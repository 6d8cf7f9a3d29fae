//! `martlet network deploy`, which sends routers their certificates and revocation lists over the
//! links.

use std::path::PathBuf;
use std::time::Duration;

use super::folder::{Folder, read_text};
use super::output::{Output, quoted};
use crate::admin::api;
use crate::cli::admin::{AdminClient, on_each};
use crate::cli::outcome::Outcome;

/// A router that has a new certificate replaces its links, which ends the requests that they carry.
const ATTEMPTS: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_secs(2);
const MAX_LISTED: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// The folder that `martlet init` wrote
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The routers to send to [default: those that lack the latest change]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    admin: AdminClient,
}

pub fn listed<'a>(names: impl ExactSizeIterator<Item = &'a String>) -> String {
    let more =
        names.len().checked_sub(MAX_LISTED + 1).map(|rest| format!(" and {} more", rest + 1));
    Vec::from_iter(names.take(MAX_LISTED).map(String::as_str)).join(", ")
        + &more.unwrap_or_default()
}

/// Says how to bring the changed `files` to the routers.
pub fn advice(folder: &Folder, files: &str) -> Outcome<String> {
    Ok(format!(
        "Copy {files} from each router's folder to its hosts and reload it, or send the files over the links:\n  martlet network deploy {}\n",
        quoted(&folder.path)?
    ))
}

fn send(folder: &Folder, name: &str, admin: &AdminClient) -> Outcome<()> {
    let path = |file| folder.path.join(name).join(file);
    let files = api::NewTlsFiles {
        certificate: read_text(&path("router.pem"))?,
        ca: read_text(&path("ca.pem"))?,
        crl: path("crl.pem").exists().then(|| read_text(&path("crl.pem"))).transpose()?,
    };
    admin.post("tls", &files).map(drop)
}

pub fn run(Args { folder: path, names, admin }: Args) -> Outcome<String> {
    let mut folder = Folder::open(&path)?;
    let mut left = if names.is_empty() {
        Vec::from_iter(folder.undeployed.clone())
    } else {
        folder.select(&names)?
    };
    // A wrong address or login is one error, and not one for each router.
    admin.get("whoami")?;
    let (count, mut failures) = (left.len(), Vec::new());
    for attempt in 0..ATTEMPTS {
        std::thread::sleep(if attempt > 0 && !left.is_empty() {
            RETRY_PAUSE
        } else {
            Duration::ZERO
        });
        failures = on_each(&admin, &left, |name, admin| send(&folder, name, admin));
        folder.undeployed.retain(|name| !left.contains(name));
        left = failures.iter().map(|(name, _)| name.clone()).collect();
        folder.undeployed.extend(left.iter().cloned());
        let mut output = Output::new(&path)?;
        folder.add_records(&mut output);
        output.write()?;
    }
    failures.iter().for_each(|(name, error)| eprintln!("{name}: {error}"));
    let done = format!(
        "Routers that have taken their files and reloaded: {} of {count}",
        count - left.len()
    );
    if left.is_empty() {
        Ok(done + ".\n")
    } else {
        Err(format!("{done}; run this again for the others").into())
    }
}
