//! The commands that are about every router at once: `status --all` and `router delete --everywhere`.

use std::time::Duration;

use parking_lot::Mutex;

use super::client::{AdminClient, member_route, print};
use super::problems::MAX_LISTED;
use super::report;
use super::table::{age, table};
use crate::admin::api;
use crate::cli::outcome::Outcome;
use crate::message::Millis;
use crate::text::escape_controls;

/// How many routers are asked at once.
const THREADS: usize = 16;
const DAY_MS: u64 = 86_400_000;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    /// Unreachable routers, then those with warnings, then by backlog
    Trouble,
    Name,
    Backlog,
    /// By the age of the oldest message
    Age,
    /// The least free space first
    Disk,
    /// The certificate that expires first
    Expiry,
    Version,
}

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Show every router of the network in one table
    #[arg(long)]
    all: bool,
    /// The order of that table
    #[arg(long, value_enum, default_value = "trouble", requires = "all")]
    sort: Order,
    /// How long to wait for the slowest router
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = humantime::parse_duration, requires = "all")]
    wait: Duration,
    #[command(flatten)]
    admin: AdminClient,
}

fn notes(router: &api::FleetRouter) -> Vec<String> {
    let warnings = router.summary.iter().flat_map(|summary| summary.warnings.clone());
    router.problem.clone().into_iter().chain(warnings).collect()
}

fn sort(routers: &mut [api::FleetRouter], order: Order) {
    use std::cmp::Reverse;
    let figure = |router: &api::FleetRouter, read: fn(&api::Summary) -> Option<u64>| {
        router.summary.as_ref().and_then(read)
    };
    let backlog = |router: &api::FleetRouter| Reverse(figure(router, |own| Some(own.depth)));
    routers.sort_by(|a, b| a.name.cmp(&b.name));
    match order {
        Order::Name => {}
        Order::Trouble => {
            routers.sort_by_key(|own| (own.is_reachable, notes(own).is_empty(), backlog(own)))
        }
        Order::Backlog => routers.sort_by_key(backlog),
        Order::Age => {
            routers.sort_by_key(|own| Reverse(figure(own, |own| own.oldest_message_age_ms)))
        }
        Order::Disk => routers
            .sort_by_key(|own| figure(own, |own| Some(own.spare_disk_bytes)).unwrap_or(u64::MAX)),
        Order::Expiry => routers
            .sort_by_key(|own| figure(own, |own| own.certificate_expiry_ms).unwrap_or(u64::MAX)),
        Order::Version => {
            routers.sort_by_key(|own| own.summary.as_ref().map(|own| own.version.clone()))
        }
    }
}

fn row(router: &api::FleetRouter) -> [String; 10] {
    let now_ms = Millis::now().0;
    let shown = |read: &dyn Fn(&api::Summary) -> Option<String>| {
        router.summary.as_ref().and_then(read).unwrap_or("-".into())
    };
    let length =
        router.since_ms.map(|since_ms| format!(" {}", age(now_ms.saturating_sub(since_ms))));
    let days_left = |expiry_ms: u64| {
        expiry_ms.checked_sub(now_ms).map_or("expired".into(), |left| format!("{}d", left / DAY_MS))
    };
    [
        router.name.clone(),
        String::from(if router.is_reachable { "up" } else { "UNREACHABLE" })
            + &length.unwrap_or_default(),
        shown(&|own| Some(own.version.clone())),
        shown(&|own| Some(own.depth.to_string())),
        shown(&|own| own.oldest_message_age_ms.map(age)),
        router.waiting_here.to_string(),
        shown(&|own| Some(report::mebibytes(own.stored_bytes))),
        shown(&|own| Some(format!("{:.1} GiB", own.spare_disk_bytes as f64 / f64::from(1 << 30)))),
        shown(&|own| own.certificate_expiry_ms.map(days_left)),
        notes(router).join("; "),
    ]
}

pub fn status(StatusArgs { all, sort: order, wait, admin }: StatusArgs) -> Outcome<()> {
    if !all {
        let route = if admin.json { "status".into() } else { format!("status?limit={MAX_LISTED}") };
        return admin.show(admin.get(&route)?, report::status);
    }
    let mut routers: Vec<api::FleetRouter> = serde_json::from_str(
        &admin.get(&format!("fleet?wait_ms={}", wait.as_millis().min(u32::MAX.into())))?,
    )?;
    sort(&mut routers, order);
    let headings = [
        "ROUTER",
        "STATE",
        "VERSION",
        "BACKLOG",
        "OLDEST",
        "WAITING HERE",
        "STORED",
        "DISK FREE",
        "CERTIFICATE",
        "WARNINGS",
    ];
    print(&if admin.json {
        serde_json::to_string(&routers)? + "\n"
    } else {
        table(headings, routers.iter().map(row))
    })
}

/// Calls `action` with a client for each of the routers, and returns the failures by name.
pub fn on_each(
    admin: &AdminClient,
    routers: &[String],
    action: impl Fn(&str, &AdminClient) -> Outcome<()> + Sync,
) -> Vec<(String, String)> {
    let (waiting, failures) = (Mutex::new(routers.iter()), Mutex::new(Vec::new()));
    let next = || waiting.lock().next();
    std::thread::scope(|scope| {
        for _ in 0..THREADS.min(routers.len()) {
            scope.spawn(|| {
                while let Some(name) = next() {
                    if let Err(error) = action(name, &admin.for_router(name)) {
                        failures.lock().push((name.clone(), escape_controls(&error.to_string())));
                    }
                }
            });
        }
    });
    let mut failures = failures.into_inner();
    failures.sort();
    failures
}

/// Has this router and every other that it knows forget the router `gone`.
pub fn delete_everywhere(gone: &str, admin: &AdminClient) -> Outcome<()> {
    let fleet: Vec<api::FleetRouter> = serde_json::from_str(&admin.get("fleet")?)?;
    if fleet.iter().any(|router| router.name == gone && router.is_reachable) {
        return Err(
            format!("{gone} is reachable; only a router that is gone can be deleted").into()
        );
    }
    let names =
        Vec::from_iter(fleet.into_iter().map(|router| router.name).filter(|name| name != gone));
    let forgotten = Mutex::new(0);
    let failures = on_each(admin, &names, |_, admin| {
        // A router that has never heard of it has nothing to forget.
        let was_known = admin.delete_if_present(&member_route("routers", gone))?;
        *forgotten.lock() += usize::from(was_known);
        Ok(())
    });
    failures.iter().for_each(|(name, error)| eprintln!("{name}: {error}"));
    let forgotten = forgotten.into_inner();
    let done = format!("Routers that knew {gone} and have forgotten it: {forgotten}");
    match failures.len() {
        0 if forgotten == 0 => Err(format!("no router knows of {gone}").into()),
        0 => print(&(done + ".\n")),
        count => Err(format!("{done}; run this again for the {count} that failed").into()),
    }
}
