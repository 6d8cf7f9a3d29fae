//! Reads a whole `<router>`: hands each `<swiftlet>` to its reader, then runs the checks that span
//! several swiftlets.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use super::admin::AdminSettings;
use super::amqp::AmqpSettings;
use super::auth::AuthSettings;
use super::diagnostic::{Diagnostics, Location, Severity};
use super::document::Element;
use super::jms::{JmsSettings, XaSettings};
use super::jndi::JndiSettings;
use super::listener::{self, Listener};
use super::mqtt::MqttSettings;
use super::queues::QueueSettings;
use super::reader::{Environment, ReadContext, Reader, suggest_nearest};
use super::replica::ReplicaSettings;
use super::routing::RoutingSettings;
use super::schedule::SchedulerSettings;
use super::service::Service;
use super::settings::Config;
use super::store::StoreSettings;
use super::topics::TopicSettings;
use super::{certificates, swiftmq};
use crate::names::RouterName;

const GRPC_PORT: u16 = 4300;

/// The swiftlets of a file, handed out by name. An absent swiftlet reads as an empty one.
struct Swiftlets<'a> {
    unread: BTreeMap<&'a str, &'a Element>,
    read: Vec<&'static str>,
    absent: &'a Element,
    context: &'a ReadContext<'a>,
}

impl<'a> Swiftlets<'a> {
    fn add(&mut self, element: &'a Element) {
        let error = |text| self.context.report(Severity::Error, &element.location, text);
        let Some(name) = element.name() else { return error("<swiftlet> has no name".into()) };
        if let Some(first) = self.unread.insert(name, element) {
            error(format!("the swiftlet {name:?} is already configured at {}", first.location));
        }
    }

    fn read<T>(&mut self, name: &'static str, read: impl FnOnce(&Reader<'a>) -> T) -> T {
        self.read.push(name);
        Reader::visit(
            self.unread.remove(name).unwrap_or(self.absent),
            name.into(),
            self.context,
            |swiftlet| {
                swiftlet.text("name");
                read(swiftlet)
            },
        )
    }

    fn read_if_present<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&Reader<'a>) -> T,
    ) -> Option<T> {
        self.read.push(name);
        self.unread.contains_key(name).then(|| self.read(name, read))
    }

    /// Reports the swiftlets that nothing read: as unused if SwiftMQ knows them, or else as errors.
    fn report_unread(self) {
        for (name, element) in self.unread {
            let error = |text| self.context.report(Severity::Error, &element.location, text);
            if swiftmq::UNUSED_SWIFTLETS.contains(&name) || name.starts_with("xt$") {
                self.context.unused.borrow_mut().insert(name.escape_debug().to_string());
            } else {
                let known = self.read.iter().chain(swiftmq::UNUSED_SWIFTLETS).copied();
                error(format!("unknown swiftlet {name:?}; {}", suggest_nearest(name, known)));
            }
        }
    }
}

/// Returns the settings and any warnings or, if there is an error, all the diagnostics.
pub fn read(
    root: &Element,
    folder: &Path,
    environment: Environment<'_>,
) -> Result<(Config, Diagnostics), Diagnostics> {
    let context = ReadContext {
        environment,
        folder,
        diagnostics: Default::default(),
        likely_mistakes: Default::default(),
        unused: Default::default(),
    };
    let absent = Element::empty_router(root.location.clone());
    let mut swiftlets =
        Swiftlets { unread: BTreeMap::new(), read: Vec::new(), absent: &absent, context: &context };
    let name = Reader::visit(root, String::new(), &context, |router| {
        router.elements("swiftlet").for_each(|element| swiftlets.add(element));
        router.parsed("name", RouterName::new).unwrap_or_default()
    });
    let mut config = read_swiftlets(&mut swiftlets, name, folder);
    swiftlets.report_unread();
    listener::report_port_clashes(Service::all(&config).map(|(_, listener)| listener), &context);
    certificates::check_router_names(&config, &context);
    config.likely_mistakes = context.likely_mistakes.take();
    config.likely_mistakes.extend(config.queues.undeclared_targets());

    let unused = Vec::from_iter(context.unused.take());
    if !unused.is_empty() {
        let mut text =
            format!("Martlet does not use these SwiftMQ settings: {}", unused.join(", "));
        if unused.iter().any(|path| path.contains("@duplicate-detection-")) {
            text += "; to detect duplicates, set duplicate-window on the queue or its controller";
        }
        context.report(Severity::Warning, &Location::file(&root.location.file), text);
    }
    let mut diagnostics = context.diagnostics.take();
    diagnostics.extend(config.likely_mistakes.iter().cloned());
    diagnostics.extend(config.misspelt_routers_in_file());
    let file = Location::file(&root.location.file);
    diagnostics.extend(config.expiry_warnings().into_iter().map(|text| file.warning(text)));
    diagnostics.extend(config.queues.undeclared_dead_letter_queues());
    diagnostics.sort_by_key(|diagnostic| (diagnostic.severity, diagnostic.location.line));
    match diagnostics.first() {
        Some(first) if first.severity == Severity::Error => Err(Diagnostics(diagnostics)),
        _ => Ok((config, Diagnostics(diagnostics))),
    }
}

/// Turns the warnings about bindings to undeclared queues into errors. They are only warnings when
/// a router starts, since its store may have those queues.
pub fn require_declared_targets(
    (config, Diagnostics(mut diagnostics)): (Config, Diagnostics),
) -> Result<(Config, Diagnostics), Diagnostics> {
    let undeclared: HashSet<String> =
        config.queues.undeclared_targets().map(|warning| warning.text).collect();
    if undeclared.is_empty() {
        return Ok((config, Diagnostics(diagnostics)));
    }
    for diagnostic in diagnostics.iter_mut().filter(|found| undeclared.contains(&found.text)) {
        diagnostic.severity = Severity::Error;
    }
    diagnostics.sort_by_key(|diagnostic| diagnostic.severity);
    Err(Diagnostics(diagnostics))
}

/// A new swiftlet gets a line here, and a field in [`Config`].
fn read_swiftlets(swiftlets: &mut Swiftlets<'_>, name: RouterName, folder: &Path) -> Config {
    let auth = swiftlets.read("sys$authentication", AuthSettings::read);
    let topics =
        swiftlets.read("sys$topicmanager", |swiftlet| TopicSettings::read(swiftlet, &name));
    let replica = swiftlets.read_if_present("sys$hacontroller", ReplicaSettings::read);
    let max_message_bytes = topics.max_message_bytes;
    let mut scheduler = swiftlets.read("sys$scheduler", SchedulerSettings::read);
    Config {
        store: swiftlets.read("sys$store", |swiftlet| {
            scheduler.read_backup(swiftlet);
            StoreSettings::read(swiftlet, folder, &name, replica.as_ref())
        }),
        queues: swiftlets
            .read("sys$queuemanager", |swiftlet| QueueSettings::read(swiftlet, &topics, &name)),
        topics,
        routing: swiftlets.read("sys$routing", RoutingSettings::read),
        grpc: swiftlets.read("sys$grpc", |swiftlet| {
            Listener::read_all_or_loopback(swiftlet, "clients", GRPC_PORT, |listener, reader| {
                listener.read_client_settings(reader, &auth);
            })
        }),
        mqtt: swiftlets
            .read("sys$mqtt", |swiftlet| MqttSettings::read(swiftlet, &auth, max_message_bytes)),
        amqp: swiftlets
            .read("sys$amqp", |swiftlet| AmqpSettings::read(swiftlet, &auth, max_message_bytes)),
        jms: swiftlets.read("sys$jms", |swiftlet| JmsSettings::read(swiftlet, &auth)),
        xa: swiftlets.read("sys$xa", XaSettings::read),
        admin: swiftlets.read("sys$mgmt", |swiftlet| AdminSettings::read(swiftlet, &auth)),
        auth,
        replica,
        jndi: swiftlets.read("sys$jndi", JndiSettings::read),
        scheduler,
        name,
        likely_mistakes: Vec::new(),
    }
}
