//! `martlet init`, which writes the files for a network of routers. Every listener has TLS, every
//! client logs in, and both ends of a link prove their names by certificate.
//!
//! `plan` decides which router runs where, `certificates` issues the certificates, and `settings`
//! renders each `routerconfig.xml`. This file collects their results and writes them.

mod certificates;
mod plan;
mod settings;

use std::fmt::Write as _;
use std::fs::{DirBuilder, OpenOptions};
use std::io::Write as _;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use rand::distr::{Alphanumeric, SampleString};

use super::outcome::Outcome;
use crate::admin::SCRAPERS;
use crate::config::host_and_port;
use crate::passwords;
use certificates::{Authority, RouterCertificate};
use plan::{Plan, RouterArg};

/// Each user, with its group.
const USERS: [(&str, &str); 3] = [("admin", "admin"), ("app", "apps"), ("prometheus", SCRAPERS)];
const PASSWORD_LENGTH: usize = 32;
/// The modes of the files.
const PUBLIC: u32 = 0o644;
const SECRET: u32 = 0o600;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  martlet init net east=east.example west=west.example
  martlet init net --hub core core=a.example,b.example,c.example shop1=10.0.1.5 shop2=10.0.2.5
  martlet init net --cluster iot --also-host mqtt.example a=10.0.0.1 b=10.0.0.2 c=10.0.0.3
  martlet init net one two three")]
pub struct Args {
    /// Where to write; no file there is replaced
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// NAME=HOST for a router, NAME=HOST,HOST,HOST for one that is replicated, or NAME for one on loopback
    #[arg(required = true, value_name = "ROUTER", value_parser = RouterArg::parse)]
    routers: Vec<RouterArg>,
    /// Link the others to this router only
    #[arg(long, value_name = "NAME")]
    hub: Option<String>,
    /// Link every router to every other, which is the default
    #[arg(long, conflicts_with = "hub")]
    mesh: bool,
    /// Make the routers one broker, under this name
    #[arg(long, value_name = "NAME", value_parser = crate::config::check_cluster_name)]
    cluster: Option<String>,
    /// Replicate each router that has one host on this many instances there, to try that out
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=9))]
    instances: u8,
    /// Another name or address that the certificates are for, such as a load balancer's
    #[arg(long = "also-host", value_name = "HOST", value_parser = crate::config::check_host)]
    also_hosts: Vec<String>,
}

/// A file to write.
struct OutputFile {
    path: PathBuf,
    content: String,
    mode: u32,
}

fn quoted(text: &str) -> Outcome<String> {
    Ok(shlex::try_quote(text)?.into())
}

/// Returns a script for a shell to source, so that the commands reach the first router as `user`.
fn environment(user: &str, password: &str, folder: &Path, plan: &Plan) -> Outcome<String> {
    let first = &plan.routers[0];
    let address =
        |port: u16, place: &plan::Placement| host_and_port(&place.host, port + place.port_offset);
    let servers: Vec<String> =
        first.places.iter().map(|place| address(settings::GRPC, place)).collect();
    let variables = [
        ("USER", user.to_owned()),
        ("PASSWORD", password.to_owned()),
        ("TLS_CA", folder.join("ca.pem").to_string_lossy().into()),
        ("SERVER", servers.join(",")),
        ("ADMIN", address(settings::ADMIN, &first.places[0])),
    ];
    variables
        .iter()
        .map(|(name, value)| Ok(format!("export MARTLET_{name}={}\n", quoted(value)?)))
        .collect()
}

/// Makes every file in memory, so that an error leaves nothing half written.
fn files(args: &Args, plan: &Plan) -> Outcome<Vec<OutputFile>> {
    let (authority, folder, mut files) =
        (Authority::new()?, std::path::absolute(&args.folder)?, Vec::new());
    let mut add = |path: String, content: String, mode| {
        files.push(OutputFile { path: folder.join(path), content, mode })
    };
    add("ca.pem".into(), authority.certificate(), PUBLIC);
    add("ca.key".into(), authority.key(), SECRET);
    let mut users = Vec::new();
    for (name, group) in USERS {
        let password = Alphanumeric.sample_string(&mut rand::rng(), PASSWORD_LENGTH);
        users.push(settings::User {
            name,
            group,
            hash: passwords::hash(password.as_bytes()).map_err(|error| error.to_string())?,
        });
        match group {
            SCRAPERS => add(format!("{name}.password"), password, SECRET),
            _ => add(format!("{name}.env"), environment(name, &password, &folder, plan)?, SECRET),
        }
    }
    for router in &plan.routers {
        let name = &router.name;
        // A certificate proves each name in it, so a host with another router's name is left out.
        let names_another_router = |host: &str| {
            plan.routers.iter().any(|other| other.name != *name && other.name.as_str() == host)
        };
        let hosts = router
            .places
            .iter()
            .map(|place| &place.host)
            .chain(args.also_hosts.iter().filter(|host| !names_another_router(host)));
        let RouterCertificate { certificate, key } = authority.sign(name.as_str(), hosts)?;
        add(format!("{name}/ca.pem"), authority.certificate(), PUBLIC);
        add(format!("{name}/router.pem"), certificate, PUBLIC);
        add(format!("{name}/router.key"), key, SECRET);
        for index in 0..if router.has_one_file() { 1 } else { router.places.len() } {
            add(
                router.file(index),
                settings::file(plan, (router, index), args.cluster.as_deref(), &users),
                SECRET,
            );
        }
    }
    Ok(files)
}

fn write(OutputFile { path, content, mode }: &OutputFile) -> std::io::Result<()> {
    path.parent()
        .into_iter()
        .try_for_each(|folder| DirBuilder::new().recursive(true).mode(0o700).create(folder))?;
    OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(*mode)
        .open(path)?
        .write_all(content.as_bytes())
}

/// Returns the text that tells the user how to start the routers.
fn instructions(folder: &Path, plan: &Plan) -> Outcome<String> {
    let path = |file: &str| quoted(&folder.join(file).to_string_lossy());
    let mut text = String::from("Copy each router's folder to its hosts, and there run:\n");
    for router in &plan.routers {
        for (index, place) in router.places.iter().enumerate() {
            let instance = if router.places.len() > 1 {
                format!(" --instance {index}")
            } else {
                String::new()
            };
            writeln!(
                text,
                "  martlet run {}{instance}    # on {}",
                path(&router.file(index))?,
                place.host
            )?;
        }
    }
    let first = &plan.routers[0].places[0];
    writeln!(text, "\nThen:\n  . {} && martlet status", path("admin.env")?)?;
    writeln!(
        text,
        "\nThe console is at https://{}/, for the user admin with the password in admin.env.",
        host_and_port(&first.host, settings::ADMIN + first.port_offset)
    )?;
    writeln!(
        text,
        "Clients log in as app (app.env) and trust ca.pem. No router needs ca.key: keep it safe."
    )?;
    Ok(text)
}

pub fn run(args: Args) -> Outcome {
    let plan = Plan::new(&args.routers, args.hub.as_deref(), args.instances.into())?;
    let files = files(&args, &plan)?;
    let is_in_the_way = |file: &&OutputFile| {
        file.path.exists() || files.iter().any(|other| other.path.parent() == Some(&file.path))
    };
    if let Some(file) = files.iter().find(is_in_the_way) {
        return Err(format!("{:?} is taken, so nothing was written", file.path).into());
    }
    for file in &files {
        write(file).map_err(|error| format!("cannot write {:?}: {error}", file.path))?;
    }
    std::io::stdout().write_all(instructions(&args.folder, &plan)?.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
