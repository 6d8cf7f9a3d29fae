//! Routers and commands as processes. Each router has a loopback address of its own, so tests run
//! side by side and a router that restarts finds its ports free.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use martlet::client::{Client, Message, Subscriber, Subscription};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_martlet");
/// Only a test that is failing ever waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    eventually_within(PATIENCE, what, holds);
}

pub fn eventually_within(limit: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < limit, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The tests' Python, in the repository's folder.
pub fn python() -> Command {
    let python = repository(".deps/python/bin/python");
    assert!(python.exists(), "run `make setup-test` first");
    let mut command = Command::new(python);
    command.current_dir(repository(""));
    command
}

pub fn swiftlet(name: &str, attributes: &str, inside: &str) -> String {
    format!("<swiftlet name='sys${name}' {attributes}>{inside}</swiftlet>")
}

/// Declares durables of the client `c`, each named after its topic.
pub fn durables(topics: &[&str]) -> String {
    let durable = |topic| {
        format!("<durables name='c${topic}' clientid='c' durablename='{topic}' topic='{topic}'/>")
    };
    format!(
        "<usage><durables>{}</durables></usage>",
        topics.iter().map(durable).collect::<String>()
    )
}

/// The member of a JSON list with that name, or null.
pub fn named(list: &Value, name: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .find(|member| member["name"] == name)
        .cloned()
        .unwrap_or_default()
}

pub fn numbered_lines(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

/// A process whose output goes to files. It is killed when dropped.
pub struct Process {
    child: Child,
    folder: TempDir,
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub out: String,
    pub err: String,
}

impl Finished {
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "{self:?}");
        self.out
    }

    #[track_caller]
    pub fn fails_with(self, cause: &str) {
        assert!(
            matches!(self.status.code(), Some(1 | 2)) && self.err.contains(cause),
            "expected {cause:?} in {self:?}"
        );
    }
}

impl Process {
    pub fn spawn(command: &mut Command, input: &[u8]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let file = |name| File::create(folder.path().join(name)).unwrap();
        file("in").write_all(input).unwrap();
        let input = Stdio::from(File::open(folder.path().join("in")).unwrap());
        Self {
            child: command.stdin(input).stdout(file("out")).stderr(file("err")).spawn().unwrap(),
            folder,
        }
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join(name)).unwrap()).into()
    }

    pub fn out(&self) -> String {
        self.read("out")
    }

    pub fn err(&self) -> String {
        self.read("err")
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn wait_for_log(&self, text: &str) {
        eventually(&format!("{text:?} was logged"), || self.err().contains(text));
    }

    pub fn finish(mut self) -> Finished {
        eventually("a process ended", || !self.is_running());
        Finished { status: self.child.wait().unwrap(), out: self.out(), err: self.err() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.err();
            let last_lines = log.rmatch_indices('\n').nth(30).map_or(0, |(offset, _)| offset);
            eprintln!("--- process {} said:\n{}", self.child.id(), &log[last_lines..]);
        }
    }
}

pub fn martlet(arguments: &[&str]) -> Finished {
    Process::spawn(Command::new(BINARY).args(arguments), b"").finish()
}

/// Runs a script in the folder, with the binary as `martlet`.
pub fn shell(folder: &Path, script: &str) -> Process {
    let path = format!("{}:/usr/bin:/bin", Path::new(BINARY).parent().unwrap().display());
    Process::spawn(
        Command::new("sh").current_dir(folder).env("PATH", path).args(["-ec", script]),
        b"",
    )
}

/// A router's settings, its files, and its process while it runs.
pub struct Node {
    pub name: String,
    pub host: String,
    /// The attributes and the content of `sys$topicmanager`.
    pub topics: (String, String),
    /// The same for `sys$routing`, beside the listener and the connectors.
    pub routing: (String, String),
    /// The same for the routing listener.
    pub listener: (String, String),
    /// The same for `sys$mgmt`, beside the listener.
    pub mgmt: (String, String),
    pub connectors: Vec<String>,
    pub swiftlets: String,
    /// What each of the gRPC, MQTT and admin listeners holds.
    pub tls: String,
    /// For its commands, beside the addresses.
    pub environment: Vec<(&'static str, String)>,
    /// Of a replicated router.
    pub instance: Option<String>,
    pub folder: TempDir,
    port_offset: u16,
    process: Option<Process>,
}

impl Node {
    pub fn new(name: &str) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let (number, pid) = (NEXT.fetch_add(1, Ordering::Relaxed), std::process::id());
        Self {
            name: name.into(),
            host: format!(
                "127.{}.{}.{}",
                1 + pid / 250 % 250,
                (pid + number / 250) % 250,
                1 + number % 250
            ),
            topics: Default::default(),
            routing: Default::default(),
            listener: Default::default(),
            mgmt: Default::default(),
            connectors: Vec::new(),
            swiftlets: String::new(),
            tls: String::new(),
            environment: Vec::new(),
            instance: None,
            folder: tempfile::tempdir().unwrap(),
            port_offset: 0,
            process: None,
        }
    }

    pub fn with_topics(mut self, inside: &str) -> Self {
        self.topics.1 += inside;
        self
    }

    pub fn with_swiftlet(mut self, name: &str, attributes: &str, inside: &str) -> Self {
        self.swiftlets += &swiftlet(name, attributes, inside);
        self
    }

    pub fn with_durables(self, topics: &[&str]) -> Self {
        self.with_topics(&durables(topics))
    }

    pub fn dialling(self, other: &Self) -> Self {
        self.dialling_with(other, "")
    }

    pub fn dialling_with(mut self, other: &Self, attributes: &str) -> Self {
        let (name, host) =
            (other.name.clone() + other.instance.as_deref().unwrap_or_default(), &other.host);
        self.connectors.push(format!("<connector name='{name}' hostname='{host}' port='14100' retry-time='1000' {attributes}/>"));
        self
    }

    pub fn server(&self) -> String {
        format!("{}:{}", self.host, 14300 + self.port_offset)
    }

    /// Adds an MQTT listener on 11883, and one for WebSocket on 11884.
    pub fn with_mqtt(mut self, attributes: &str) -> Self {
        let listener = |port, websocket| {
            format!(
                "<listener name='{port}' bindaddress='{}' port='{port}' websocket='{websocket}'>{}</listener>",
                self.host, self.tls
            )
        };
        self.swiftlets += &swiftlet(
            "mqtt",
            attributes,
            &format!("<listeners>{}{}</listeners>", listener(11883, false), listener(11884, true)),
        );
        self
    }

    /// Adds an AMQP listener on 15672, with these attributes for its template.
    pub fn with_amqp(self, template: &str) -> Self {
        let inside = format!(
            "<declarations><connection-templates><connection-template name='own' {template}/></connection-templates></declarations>\
   <listeners><listener name='amqp' bindaddress='{}' port='15672' connection-template='own'>{}</listener></listeners>",
            self.host, self.tls
        );
        self.with_swiftlet("amqp", "", &inside)
    }

    /// Each is a name, and then any attributes.
    pub fn with_queues(self, queues: &[&str]) -> Self {
        let queue = |own: &&str| {
            let (name, attributes) = own.split_once(' ').unwrap_or((own, ""));
            format!("<queue name='{name}' {attributes}/>")
        };
        self.with_swiftlet(
            "queuemanager",
            "",
            &format!("<queues>{}</queues>", queues.iter().map(queue).collect::<String>()),
        )
    }

    pub fn depth(&self, queue: &str) -> u64 {
        named(&self.ask("queue list"), queue)["depth"].as_u64().unwrap_or(0)
    }

    /// The next messages of a named queue.
    pub fn get(&self, queue: &str, count: u32) -> String {
        self.sh(&format!("sub --queue {queue} --count {count}")).success()
    }

    pub fn put(&self, queue: &str, lines: &str) -> Finished {
        self.spawn(&["pub", "--queue", queue], lines).finish()
    }

    pub fn admin(&self) -> String {
        format!("{}:{}", self.host, 19089 + self.port_offset)
    }

    pub fn store(&self) -> PathBuf {
        self.folder.path().join("data").join(&self.name)
    }

    /// Writes the settings as they are now.
    pub fn file(&self) -> String {
        let listener = |port: u16, (attributes, inside): &(String, String)| {
            format!(
                "<listeners><listener name='l' bindaddress='{}' port='{port}' {attributes}>{inside}</listener></listeners>",
                self.host
            )
        };
        let routing = format!(
            "{}<connectors>{}</connectors>{}",
            listener(14100, &self.listener),
            self.connectors.concat(),
            self.routing.1
        );
        let swiftlets = [
            swiftlet("grpc", "", &listener(14300, &(String::new(), self.tls.clone())))
                + &swiftlet(
                    "mgmt",
                    &self.mgmt.0,
                    &(listener(19089, &(String::new(), self.tls.clone())) + &self.mgmt.1),
                ),
            swiftlet("routing", &self.routing.0, &routing),
            swiftlet("topicmanager", &self.topics.0, &self.topics.1),
            self.swiftlets.clone(),
        ];
        let path = self.folder.path().join("routerconfig.xml");
        fs::write(
            &path,
            format!("<router name='{}'>\n{}\n</router>", self.name, swiftlets.join("\n")),
        )
        .unwrap();
        path.to_str().unwrap().into()
    }

    fn command(&self) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(["run", &self.file()])
            .args(self.instance.iter().flat_map(|name| ["--instance", name]));
        command
    }

    /// Starts the process and does not wait for it.
    pub fn launch(&mut self) {
        self.process = Some(Process::spawn(&mut self.command(), b""));
    }

    pub fn start(&mut self) {
        self.start_with(&mut self.command());
    }

    /// Takes its settings from a file under `deploy/`, moved to the given host and to ports that
    /// are 10,000 higher.
    pub fn deployed(file: &str, host: &str) -> Self {
        Self::deployed_with(file, host, &[("LINK_PASSWORD", "secret".into())])
    }

    pub fn deployed_with(file: &str, host: &str, environment: &[(&str, String)]) -> Self {
        let mut node = Self::new(file);
        let xml = fs::read_to_string(repository("deploy").join(file)).unwrap();
        let first_ports = [("grpc", 4300), ("mgmt", 9089)].map(|(name, port)| {
            let listener = format!("<listeners><listener name='l' bindaddress='127.0.0.1' port=\"{port}\"/></listeners>");
            if xml.contains(&format!("sys${name}")) { String::new() } else { swiftlet(name, "", &listener) }
        });
        let xml = xml
            .replace("</router>", &(first_ports.concat() + "</router>"))
            .replace("127.0.0.1", host)
            .replace(" port=\"", " port=\"1");
        let path = node.folder.path().join("routerconfig.xml");
        fs::write(&path, xml).unwrap();
        node.start_with(
            Command::new(BINARY).arg("run").arg(path).envs(environment.iter().cloned()),
        );
        let ready = node.process().out();
        let port =
            ready.split_once(&format!("grpc {host}:")).unwrap().1[..5].parse::<u16>().unwrap();
        (node.host, node.port_offset) = (host.into(), port - 14300);
        node
    }

    pub fn start_with(&mut self, command: &mut Command) {
        let process = self.process.insert(Process::spawn(command, b""));
        eventually("a router was ready", || {
            assert!(process.is_running(), "the router ended");
            process.out().contains("is ready")
        });
    }

    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().unwrap()
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        assert!(self.process.take().unwrap().is_running(), "the router had ended by itself");
    }

    pub fn stop(&mut self) {
        self.process().signal(Signal::TERM);
        self.finish().success();
    }

    pub fn finish(&mut self) -> Finished {
        self.process.take().unwrap().finish()
    }

    /// Starts a command that speaks to this router as the client `c`.
    pub fn spawn(&self, arguments: &[&str], input: &str) -> Process {
        let environment = [
            ("MARTLET_SERVER", self.server()),
            ("MARTLET_ADMIN", self.admin()),
            ("MARTLET_CLIENT_ID", "c".into()),
        ];
        let environment = environment.into_iter().chain(self.environment.clone());
        Process::spawn(Command::new(BINARY).args(arguments).envs(environment), input.as_bytes())
    }

    pub fn run(&self, arguments: &[&str]) -> Finished {
        self.spawn(arguments, "").finish()
    }

    /// A command, written with blanks between its arguments.
    pub fn sh(&self, command: &str) -> Finished {
        self.run(&command.split(' ').collect::<Vec<_>>())
    }

    /// Runs an administrative command, written with blanks between its arguments, with `--json`.
    pub fn ask(&self, command: &str) -> Value {
        let arguments: Vec<&str> = command.split(' ').chain(["--json"]).collect();
        serde_json::from_str(&self.run(&arguments).success()).unwrap()
    }

    pub fn reload(&self) -> String {
        self.file();
        self.run(&["reload"]).success()
    }

    /// The names along its route to another router.
    pub fn route_to(&self, name: &str) -> Value {
        named(&self.ask("router list"), name)["route"].clone()
    }

    /// Waits until `martlet trace` gives this reason for a router.
    pub fn traces(&self, topic: &str, router: &str, reason: &str) {
        let command = format!("trace {topic} --to {router}");
        eventually(&format!("{command} said {reason}"), || {
            named(&self.ask(&command)["routers"], router)["reason"] == reason
        });
    }

    /// Starts `martlet sub` and waits until it has subscribed.
    pub fn sub(&self, arguments: &[&str]) -> Process {
        let process = self.spawn(&[&["sub"], arguments].concat(), "");
        process.wait_for_log("subscribed to");
        process
    }

    pub fn publish(&self, topic: &str, lines: &str) {
        self.spawn(&["pub", topic], lines).finish().success();
    }

    /// The next messages of the durable that is named after its topic.
    pub fn read(&self, topic: &str, count: u32) -> String {
        self.run(&["sub", topic, "--durable", topic, "--count", &count.to_string()]).success()
    }

    pub fn client(&self) -> Client {
        Client::new([self.server()]).client_id("c").reconnect_for(PATIENCE)
    }

    /// Waits until a message gets from here to `other`. What `other` had subscribed to by then is
    /// known here, since announcements keep their order.
    pub fn reaches(&self, other: &Self) {
        let topic = format!("probe-{}", rand::random::<u32>());
        let mut subscriber = other.sub(&[&topic, "--count", "1"]);
        eventually(&format!("{} reached {}", self.name, other.name), || {
            self.run(&["pub", &topic, "probe", "--persistence", "no"]).success();
            !subscriber.is_running()
        });
    }
}

pub async fn next(subscriber: &mut Subscriber) -> martlet::client::Delivery {
    subscriber.next_within(PATIENCE).await.unwrap().expect("no message came")
}

pub fn number_in(message: &Message) -> u32 {
    str::from_utf8(&message.body).unwrap().parse().unwrap()
}

pub fn durable(topic: &str) -> Subscription {
    Subscription::new(topic).durable(topic)
}
