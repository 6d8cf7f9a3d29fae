//! `martlet init`, which writes the files for a network of routers. Every listener has TLS, every
//! client logs in, and both ends of a link prove their names by certificate.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::certificates::Authority;
use super::folder::{ISSUED, Trust};
use super::logins::Logins;
use super::output::{Mode, Output, quoted};
use super::plan::{LOGINS, Plan, PlanError, RouterArg};
use super::router_files::{NewRouters, run_commands};
use super::settings;
use crate::cli::outcome::Outcome;
use crate::config::host_and_port;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  martlet init net east=east.example west=west.example
  martlet init net --hub core core=a.example,b.example,c.example shop1=10.0.1.5 shop2=10.0.2.5
  martlet init net --cluster iot --also-host mqtt.example a=10.0.0.1 b=10.0.0.2 c=10.0.0.3
  martlet init net --admin-from hq --isolate hq=hq.example north=n.example@hq shop{1..50}@north
  martlet init net one two three")]
pub struct Args {
    /// Where to write; no file there is replaced
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// NAME=HOST for a router, NAME=HOST,HOST,HOST for one that is replicated, or NAME for one on loopback. With @HUB or @HUB,HUB after it, the router dials those routers and no other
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
    /// Let this router's administrators reach every other router over the links
    #[arg(long = "admin-from", value_name = "NAME")]
    administrators: Vec<String>,
    /// Keep the routers that have an @HUB, and that nobody dials, from seeing each other
    #[arg(long)]
    isolate: bool,
    /// Give all routers the same passwords, as a cluster always has
    #[arg(long)]
    shared_passwords: bool,
}

fn files(args: &Args, plan: &Plan) -> Outcome<Output> {
    if let Some(unknown) = args.administrators.iter().find(|name| plan.router(name).is_none()) {
        return Err(PlanError::UnknownAdministrator(unknown.clone()).into());
    }
    let (authority, mut output) = (Authority::new()?, Output::new(&args.folder)?);
    let options = settings::Options {
        cluster: args.cluster.clone(),
        administrators: args.administrators.clone(),
        hop_limit: plan.hop_limit(),
        trunk: args.isolate.then(|| {
            let trunk = plan.routers.iter().filter(|router| !plan.is_leaf(router));
            trunk.map(|router| router.name.to_string()).collect()
        }),
    };
    let trust = Trust::of(std::slice::from_ref(&authority))?;
    trust.add("", &mut output);
    output.add("ca.key", authority.key(), Mode::Secret);
    let routers =
        NewRouters { plan, options, signer: &authority, trust, also_hosts: &args.also_hosts };
    let (mut logins, mut issued) = (Logins::new()?, String::new());
    logins.add(&plan.routers[0], Path::new(""), &mut output)?;
    for (index, router) in plan.routers.iter().enumerate() {
        if index > 0 && !args.shared_passwords && args.cluster.is_none() {
            logins = Logins::new()?;
        }
        issued += &routers.add(router, &logins, &mut output)?.pem();
    }
    output.add(ISSUED, issued, Mode::Public);
    Ok(output)
}

/// Returns the text that tells the user how to start the routers.
fn instructions(folder: &Path, plan: &Plan) -> Outcome<String> {
    let mut text = String::from("Copy each router's folder to its hosts, and there run:\n");
    for router in &plan.routers {
        text += &run_commands(folder, router)?;
    }
    let (name, first) = (&plan.routers[0].name, &plan.routers[0].places[0]);
    writeln!(text, "\nThen:\n  . {} && martlet status", quoted(folder.join("admin.env"))?)?;
    let console = host_and_port(&first.host, settings::ADMIN + first.port_offset);
    writeln!(
        text,
        "\nThe console is at https://{console}/, for the user admin with the password in admin.env."
    )?;
    writeln!(
        text,
        "Clients log in as app (app.env) and trust ca.pem. No router needs ca.key: keep it safe."
    )?;
    writeln!(text, "Those logins are for {name}. Each router's are in {LOGINS}/NAME/.")?;
    Ok(text)
}

pub fn run(args: Args) -> Outcome {
    let plan = Plan::new(&args.routers, args.hub.as_deref(), args.instances.into())?;
    if args.cluster.is_some() && args.isolate {
        return Err(
            "the members of a cluster must see each other, so --isolate does not go with --cluster"
                .into(),
        );
    }
    let output = files(&args, &plan)?;
    output.check_all_are_new()?;
    output.write()?;
    std::io::stdout().write_all(instructions(&args.folder, &plan)?.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
