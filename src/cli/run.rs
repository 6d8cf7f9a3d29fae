//! `martlet run`, which starts routers, reloads them on SIGHUP, and stops them on SIGINT or SIGTERM.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use super::outcome::Outcome;
use super::signals::interrupted;
use super::{check, log};
use crate::config::{Config, Source};
use crate::router::Router;

#[derive(clap::Args)]
pub struct Args {
    /// routerconfig.xml files [default: one router on loopback]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The store's folder, in place of the file's; with several files, each router's is DIR/NAME
    #[arg(long, env = "MARTLET_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// Which of the instances in sys$hacontroller this is
    #[arg(long, env = "MARTLET_INSTANCE", value_name = "NAME")]
    instance: Option<String>,
    /// An overlay to apply to each file; several apply in order
    #[arg(long, value_name = "FILE")]
    preconfig: Vec<PathBuf>,
    /// How the log on standard error is written
    #[arg(
        long,
        env = "MARTLET_LOG_FORMAT",
        value_enum,
        default_value_t,
        ignore_case = true,
        value_name = "FORMAT"
    )]
    pub log_format: log::Format,
}

impl Args {
    /// Loads every file, and prints its errors and warnings. Returns `None` if any file has errors.
    fn configs(&self) -> Option<Vec<(Config, Source)>> {
        let files = if self.files.is_empty() {
            vec![None]
        } else {
            self.files.iter().cloned().map(Some).collect()
        };
        let load = |file: Option<PathBuf>| {
            let default_data = file.is_none().then(|| "martlet-data".into());
            let mut source = Source { file, overlays: self.preconfig.clone(), store: None };
            let mut config = match self.log_format {
                log::Format::Text => check::load(&source),
                log::Format::Json => check::load_reporting(&source, log::diagnostics),
            }?;
            if let Some(data) = self.data.clone().or(default_data) {
                config.store.path =
                    if self.files.len() > 1 { data.join(config.name.as_str()) } else { data };
                source.store = Some(config.store.path.clone());
            }
            Some((config, source))
        };
        files.into_iter().map(load).collect::<Vec<_>>().into_iter().collect()
    }
}

pub async fn run(args: Args) -> Outcome {
    let Some(configs) = args.configs() else { return Ok(ExitCode::FAILURE) };
    let mut names = BTreeSet::new();
    if let Some((config, _)) = configs.iter().find(|(config, _)| !names.insert(&config.name)) {
        return Err(format!("two of the files name their router \"{}\"", config.name).into());
    }
    let open_files = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: open_files, maximum: open_files });
    abort_on_panic();
    let mut interrupted = std::pin::pin!(interrupted()?);
    let mut hangups = signal(SignalKind::hangup())?;

    let mut routers = Vec::new();
    for (config, source) in configs {
        // With several files, `--instance` applies only to the replicated routers.
        let instance =
            args.instance.as_deref().filter(|_| args.files.len() <= 1 || config.replica.is_some());
        // A start can wait for ever for a host name to resolve, so a signal must end it.
        tokio::select! {
            biased;
            router = Router::start(config, source, instance) => routers.push(router?),
            () = &mut interrupted => return stop(routers).await,
        }
    }
    for router in &routers {
        let config = router.config();
        let endpoints = router
            .endpoints()
            .iter()
            .map(|endpoint| format!("{} {}", endpoint.protocol, endpoint.address));
        let endpoints = endpoints.collect::<Vec<_>>().join(", ");
        let ready = format!(
            "router {} is ready: {endpoints}, store {}",
            config.name,
            config.store.path.display()
        );
        match args.log_format {
            log::Format::Text => _ = writeln!(std::io::stdout(), "{ready}"),
            log::Format::Json => {
                _ = writeln!(
                    std::io::stdout(),
                    "{}",
                    serde_json::json!({"timestamp": jiff::Timestamp::now().to_string(), "level": "INFO", "message": ready})
                )
            }
        }
    }
    let mut failures: JoinSet<()> = routers.iter().map(Router::failed).collect();
    loop {
        tokio::select! {
            () = &mut interrupted => break tracing::info!("stopping"),
            _ = failures.join_next() => {
                break tracing::error!("stopping, because a store has failed; all that was acknowledged is on disk");
            }
            _ = hangups.recv() => {
                for router in &routers {
                    router.reload().await;
                }
            }
        }
    }
    stop(routers).await
}

async fn stop(routers: Vec<Router>) -> Outcome {
    let stopped: JoinSet<_> = routers.into_iter().map(Router::stop).collect();
    stopped.join_all().await.into_iter().collect::<Result<(), _>>()?;
    Ok(ExitCode::SUCCESS)
}

/// A router with one task or thread gone would look alive and do half its job. A restart recovers.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
