//! Brokers as child processes on loopback, and what they cost.

use std::collections::BTreeMap;
use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

use crate::outcome::Outcome;

pub const BINARY: &str = env!("CARGO_BIN_EXE_martlet");

/// Makes a folder on the build's disk, since `/tmp` may be memory, where a sync costs nothing.
pub fn scratch() -> Outcome<TempDir> {
    Ok(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?)
}

pub fn free_ports<const N: usize>() -> Outcome<[u16; N]> {
    let sockets =
        (0..N).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<Vec<_>, _>>()?;
    Ok(std::array::from_fn(|index| sockets[index].local_addr().map_or(0, |address| address.port())))
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> Outcome<bool>) -> Outcome {
    let start = Instant::now();
    while !holds()? {
        if start.elapsed() > Duration::from_secs(90) {
            return Err(format!("gave up waiting until {what}").into());
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

pub fn folder_mib(folder: &Path) -> f64 {
    let size = |file: fs::DirEntry| match file.metadata() {
        Ok(metadata) if metadata.is_dir() => folder_mib(&file.path()),
        metadata => metadata.map_or(0, |metadata| metadata.len()) as f64 / f64::from(1 << 20),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}

fn name_and_cpu(task: &Path) -> Outcome<(String, Duration)> {
    let stat = fs::read_to_string(task.join("stat"))?;
    let (name, fields) =
        stat.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')')).ok_or("no such field")?;
    // Linux reports the times in hundredths of a second.
    let times = fields.split_whitespace().skip(11).take(2).map(str::parse::<u64>);
    Ok((name.into(), Duration::from_millis(10 * times.sum::<Result<u64, _>>()?)))
}

/// Fetches a page of a router's admin listener.
pub fn get(admin_port: u16, path: &str) -> Outcome<String> {
    let body = ureq::get(format!("http://127.0.0.1:{admin_port}{path}")).call()?.into_body();
    Ok(std::io::read_to_string(body.into_reader())?)
}

/// A child process, which is killed when this is dropped.
pub struct Process(Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Outcome<Self> {
        Ok(Self(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }

    /// Spawns the command, and waits until `port` accepts connections.
    pub fn listening(command: &mut Command, port: u16) -> Outcome<Self> {
        let mut process = Self::spawn(command).map_err(|error| format!("{command:?}: {error}"))?;
        wait_until("a broker listened", || match process.0.try_wait()? {
            Some(status) => Err(format!("{command:?} ended: {status}").into()),
            None => Ok(TcpStream::connect(("127.0.0.1", port)).is_ok()),
        })?;
        Ok(process)
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(None))
    }

    pub fn kill(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }

    /// Returns the user and system time that the process has used so far.
    pub fn cpu(&self) -> Outcome<Duration> {
        Ok(name_and_cpu(Path::new(&format!("/proc/{}", self.0.id())))?.1)
    }

    /// As [`Self::cpu`], for the threads of each name.
    pub fn cpu_by_thread(&self) -> Outcome<BTreeMap<String, Duration>> {
        let mut times = BTreeMap::new();
        let threads = fs::read_dir(format!("/proc/{}/task", self.0.id()))?.flatten();
        for (name, time) in threads.flat_map(|thread| name_and_cpu(&thread.path())) {
            *times.entry(name).or_default() += time;
        }
        Ok(times)
    }

    /// `field` is `VmRSS` for now, or `VmHWM` for the peak.
    pub fn memory_mib(&self, field: &str) -> Outcome<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let kib = status
            .split_once(field)
            .and_then(|(_, rest)| rest.split_whitespace().nth(1))
            .ok_or("no such field")?;
        Ok(kib.parse::<f64>()? / 1024.0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A router with default settings, but for its ports and any swiftlets given.
pub struct Router {
    pub process: Process,
    pub folder: TempDir,
    pub grpc_port: u16,
    pub admin_port: u16,
    instance: Option<usize>,
}

/// Which instance of a replicated router leads, and in which term.
pub struct Leadership {
    pub leader: usize,
    pub term: u64,
}

/// Renders a swiftlet with one listener on loopback, and with `more` as further content.
pub fn listener(swiftlet: &str, port: u16, more: &str) -> String {
    format!(
        "<swiftlet name='sys${swiftlet}'><listeners><listener name='l' bindaddress='127.0.0.1' port='{port}'/></listeners>{more}</swiftlet>"
    )
}

impl Router {
    pub fn start(name: &str, swiftlets: &str) -> Outcome<Self> {
        Self::start_as(name, swiftlets, None)
    }

    /// Starts the three instances of one router, each with its own further swiftlets. The first leads.
    pub fn replicated(swiftlets: impl Fn(usize) -> String) -> Outcome<Vec<Self>> {
        let instance = |(index, port)| {
            format!("<instance name='{index}' hostname='127.0.0.1' port='{port}'/>")
        };
        let instances: String = free_ports::<3>()?.into_iter().enumerate().map(instance).collect();
        let controller = format!(
            "<swiftlet name='sys$hacontroller'><instances>{instances}</instances></swiftlet>"
        );
        let routers =
            (0..3).map(|index| Self::start_as("r", &(swiftlets(index) + &controller), Some(index)));
        let routers: Vec<Self> = routers.collect::<Outcome<_>>()?;
        routers[0].wait_for_all_voters()?;
        routers[0].run("instance transfer 0")?;
        Ok(routers)
    }

    /// Waits until all three instances vote and have read their stores.
    pub fn wait_for_all_voters(&self) -> Outcome<Leadership> {
        let mut listing = Value::Null;
        wait_until("three instances voted", || {
            listing = self.run("instance list --json").unwrap_or_default();
            let votes = |instance: &&Value| {
                ["leader", "follower"].iter().any(|state| instance["state"] == *state)
                    && instance["verified"] == true
            };
            Ok(listing["instances"].as_array().into_iter().flatten().filter(votes).count() == 3)
        })?;
        Ok(Leadership {
            leader: listing["leader"].as_str().ok_or("no leader")?.parse()?,
            term: listing["term"].as_u64().ok_or("no term")?,
        })
    }

    fn start_as(name: &str, swiftlets: &str, instance: Option<usize>) -> Outcome<Self> {
        let (folder, [grpc_port, admin_port]) = (scratch()?, free_ports()?);
        let listeners = listener("grpc", grpc_port, "") + &listener("mgmt", admin_port, "");
        fs::write(
            folder.path().join("router.xml"),
            format!("<router name='{name}'>{listeners}{swiftlets}</router>"),
        )?;
        Ok(Self {
            process: Self::launch(&folder, admin_port, instance)?,
            folder,
            grpc_port,
            admin_port,
            instance,
        })
    }

    fn launch(folder: &TempDir, port: u16, instance: Option<usize>) -> Outcome<Process> {
        let instance = instance.map(|index| format!("--instance={index}"));
        Process::listening(
            Command::new(BINARY).arg("run").arg(folder.path().join("router.xml")).args(instance),
            port,
        )
    }

    /// Kills the router with SIGKILL if it still runs, and starts it again.
    pub fn restart(&mut self) -> Outcome {
        self.process.kill();
        self.process = Self::launch(&self.folder, self.admin_port, self.instance)?;
        Ok(())
    }

    pub fn server(&self) -> String {
        format!("127.0.0.1:{}", self.grpc_port)
    }

    /// Makes a `martlet` command for this router. `arguments` is split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(arguments.split(' '))
            .env("MARTLET_SERVER", self.server())
            .env("MARTLET_ADMIN", format!("127.0.0.1:{}", self.admin_port));
        command
    }

    /// Runs a command, and returns what it prints, if that is JSON.
    pub fn run(&self, arguments: &str) -> Outcome<Value> {
        let output = self.command(arguments).output()?;
        if !output.status.success() {
            return Err(format!("{arguments}: {}", String::from_utf8_lossy(&output.stderr)).into());
        }
        Ok(serde_json::from_slice(&output.stdout).unwrap_or_default())
    }

    /// Runs `martlet bench`, and returns the acknowledged messages a second.
    pub fn bench(&self, options: &str) -> Outcome<f64> {
        Ok(self.run(&format!("bench --json {options}"))?["published_per_second"]
            .as_f64()
            .ok_or("no result")?)
    }
}
