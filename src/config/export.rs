//! Settings back to XML that reads as the same settings, with no secret in it.

use std::fmt::Display;

use xml::writer::{EmitterConfig, EventWriter, XmlEvent};

use super::calendar::{Calendar, DAYS};
use super::schedule::{JOB_GROUP, JOB_NAME, PARAMETERS, SchedulerSettings};
use super::{
    Config, Listener, MqttSettings, QueueSettings, RouteFilter, RoutingSettings, Secret,
    SlowCondition, TopicSettings,
};
use crate::topic::TopicBuf;

struct Node {
    tag: &'static str,
    attributes: Vec<(&'static str, String)>,
    children: Vec<Node>,
}

fn element(tag: &'static str) -> Node {
    Node { tag, attributes: Vec::new(), children: Vec::new() }
}

fn named(tag: &'static str, name: impl Display) -> Node {
    element(tag).with("name", name)
}

fn word<T: PartialEq>(choices: &[(&'static str, T)], value: T) -> &'static str {
    choices.iter().find(|(_, own)| *own == value).map_or("", |(word, _)| word)
}

fn include_or_exclude(include: bool) -> &'static str {
    if include { "include" } else { "exclude" }
}

fn root_name(root: &str) -> String {
    TopicBuf::from_levels([root]).map(|topic| topic.to_string()).unwrap_or_default()
}

impl Node {
    fn with(mut self, name: &'static str, value: impl Display) -> Self {
        // A variable with no name is never set, so this reads back as the text it replaces.
        self.attributes.push((name, value.to_string().replace("${env:", "${env::-$}{env:")));
        self
    }

    fn with_some(self, name: &'static str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |node, value| node.with(name, value))
    }

    /// A reference to a variable stands in for it, so the file does not load until that is set.
    fn with_secret(mut self, secret: &Option<Secret>) -> Self {
        self.attributes
            .extend(secret.as_ref().map(|_| ("password", "${env:MARTLET_LINK_PASSWORD}".into())));
        self
    }

    fn child(mut self, child: Node) -> Self {
        self.children.push(child);
        self
    }

    fn list(mut self, container: &'static str, items: impl IntoIterator<Item = Node>) -> Self {
        let children: Vec<Node> = items.into_iter().collect();
        self.children
            .extend((!children.is_empty()).then(|| Node { children, ..element(container) }));
        self
    }

    fn write(&self, writer: &mut EventWriter<&mut Vec<u8>>) -> xml::writer::Result<()> {
        // Tabs would be read back as blanks; the other control characters are not XML at all.
        let is_unwritable =
            |c: char| (c < ' ' && !"\r\n".contains(c)) || "\u{fffe}\u{ffff}".contains(c);
        if self.attributes.iter().any(|(_, value)| value.contains(is_unwritable)) {
            return writer.write(XmlEvent::comment(&format!(
                " left out: a {} with a control character in it ",
                self.tag
            )));
        }
        writer.write(
            self.attributes
                .iter()
                .fold(XmlEvent::start_element(self.tag), |start, (name, value)| {
                    start.attr(*name, value)
                }),
        )?;
        self.children.iter().try_for_each(|child| child.write(writer))?;
        writer.write(XmlEvent::end_element())
    }
}

impl Config {
    pub fn to_xml(&self) -> Result<String, xml::writer::Error> {
        let path = std::path::absolute(&self.store.path)?;
        let store = named("swiftlet", "sys$store")
            .child(
                element("database")
                    .with("path", path.display())
                    .with("min-free-disk-mb", self.store.min_free_bytes >> 20),
            )
            .child(element("transaction-log").with("force-sync", self.store.force_sync));
        let aliases =
            self.aliases.iter().map(|(name, target)| named("alias", name).with("map-to", target));
        let router = named("router", &self.name)
            .child(named("swiftlet", "sys$grpc").list("listeners", self.grpc.iter().map(listener)))
            .child(named("swiftlet", "sys$mgmt").list("listeners", self.admin.iter().map(listener)))
            .child(mqtt(&self.mqtt))
            .child(routing(&self.routing))
            .child(store)
            .child(queues(&self.queues))
            .child(topics(&self.topics))
            .child(named("swiftlet", "sys$jndi").list("aliases", aliases))
            .child(scheduler(&self.scheduler));
        let mut bytes = Vec::new();
        router.write(
            &mut EmitterConfig::new()
                .perform_indent(true)
                .pad_self_closing(false)
                .create_writer(&mut bytes),
        )?;
        Ok(String::from_utf8_lossy(&bytes).into_owned() + "\n")
    }
}

fn listener(listener: &Listener) -> Node {
    named("listener", &listener.name)
        .with_some("bindaddress", listener.address.as_ref())
        .with("port", listener.port)
        .list(
            "host-access-list",
            listener.hosts.iter().map(|rule| named("host-access-entry", rule)),
        )
}

fn mqtt(settings: &MqttSettings) -> Node {
    let templates = settings.listeners.iter().filter_map(|own| {
        Some(
            named("connection-template", &own.listener.name)
                .with("max-message-size", own.max_packet_bytes?),
        )
    });
    let listeners = settings.listeners.iter().map(|own| {
        listener(&own.listener)
            .with("websocket", own.websocket)
            .with_some("max-connections", own.max_connections)
            .with_some("connection-template", own.max_packet_bytes.map(|_| &own.listener.name))
    });
    named("swiftlet", "sys$mqtt")
        .with_some("session-timeout", settings.session_timeout_hours)
        .with("max-inflight", settings.max_inflight)
        .with("max-retained-mb", settings.max_retained_bytes >> 20)
        .list(
            "declarations",
            element("declarations").list("connection-templates", templates).children,
        )
        .list("listeners", listeners)
}

fn routing(settings: &RoutingSettings) -> Node {
    let listeners = settings
        .listeners
        .iter()
        .map(|routing| listener(&routing.listener).with_secret(&routing.password));
    let connectors = settings.connectors.iter().map(|connector| {
        named("connector", &connector.name)
            .with("hostname", &connector.host)
            .with("port", connector.port)
            .with("enabled", connector.enabled)
            .with("retry-time", connector.retry_time.as_millis())
            .with_secret(&connector.password)
    });
    let filters = settings.filters.iter().map(|(neighbour, filter)| {
        named("filter", neighbour)
            .with("type", word(&RouteFilter::TYPES, (filter.include, filter.by_hop)))
            .list("routers", filter.routers.iter().map(|router| named("router", router)))
    });
    named("swiftlet", "sys$routing")
        .with("route-announce-hop-limit", settings.hop_limit.unwrap_or(0))
        .list("listeners", listeners)
        .list("connectors", connectors)
        .list("filters", filters)
}

fn queues(settings: &QueueSettings) -> Node {
    let controllers = settings.controllers.iter().map(|controller| {
        let start =
            if controller.flow_control { controller.flow_start.messages.into() } else { -1i128 };
        named("queue-controller", &controller.name)
            .with("predicate", &controller.predicate)
            .with_some("max-messages", controller.max_messages)
            .with("flowcontrol-start-queuesize", start)
            .with("flowcontrol-start-size-kb", controller.flow_start.bytes >> 10)
    });
    named("swiftlet", "sys$queuemanager")
        .with("memory-budget-mb", settings.memory_budget_bytes >> 20)
        .list("queue-controllers", controllers)
}

fn topics(settings: &TopicSettings) -> Node {
    let topics = settings.topics.iter().map(|(name, topic)| {
        named("topic", name).with_some("flowcontrol-enabled", topic.flow_control)
    });
    let filters = settings.announce_filters.iter().map(|filter| {
        named("router-name-filter", &filter.name)
            .with("routername", &filter.routers)
            .with("filter-type", include_or_exclude(filter.roots.include))
            .list(
                "topic-filters",
                filter.roots.roots.iter().map(|root| named("topic-name-filter", root)),
            )
    });
    let conditions = settings.conditions.iter().map(|(root, condition)| {
        named("topic", root_name(root))
            .with("max-messages", condition.max_messages)
            .with("persistence-mode", word(&SlowCondition::MODES, condition.persistence))
            .with("subscription-type", word(&SlowCondition::TYPES, condition.subscriptions))
            .with("disconnect-non-durable-subscriber", condition.disconnect_non_durable)
            .with("disconnect-delete-durable-subscriber", condition.delete_durable)
    });
    let statics = settings.static_subscriptions.iter().map(|(router, roots)| {
        let roots = roots.iter().map(|(root, declared)| {
            named("static-topic-subscription", root_name(root))
                .with("keep-on-unsubscribe", declared.keep_on_unsubscribe)
        });
        named("static-remote-router-subscription", router).list("static-topic-subscriptions", roots)
    });
    let durables = settings.durables.iter().map(|(name, durable)| {
        named("durables", name)
            .with("clientid", name.client().with_suffix())
            .with("durablename", name.name())
            .with("topic", &durable.pattern)
            .with_some("selector", durable.selector.as_ref().map(|selector| selector.text()))
            .with("nolocal", durable.no_local)
    });
    named("swiftlet", "sys$topicmanager")
        .with("flowcontrol-enabled", settings.flow_control)
        .with("direct-subscriber-selection", settings.direct_selection)
        .with("max-message-size", settings.max_message_bytes)
        .list("topics", topics)
        .list("announce-filters", filters)
        .list("slow-subscriber-conditions", conditions)
        .list("static-remote-router-subscriptions", statics)
        .list("usage", element("usage").list("durables", durables).children)
}

fn calendar(name: &str, calendar: &Calendar) -> Node {
    let days = |tag, days: &std::collections::BTreeSet<i8>| {
        days.iter().fold(element(tag), |node, day| node.with(DAYS[*day as usize - 1], true))
    };
    let annual = calendar.annual_days.iter().map(|(month, day)| {
        named("annualday", format!("{month}-{day}")).with("month", month).with("day", day)
    });
    let ranges = (1..).zip(&calendar.ranges).map(|(number, range)| {
        named("date-range", number).with("from", range.start()).with("to", range.end())
    });
    let flags = [
        "enable-weekdays",
        "enable-monthdays",
        "enable-monthdays-last",
        "enable-annualdays",
        "enable-dateranges",
    ];
    flags
        .into_iter()
        .fold(named("calendar", name), |node, flag| node.with(flag, true))
        .with("type", include_or_exclude(calendar.include))
        .with_some("base-calendar", calendar.base.as_ref())
        .child(days("weekdays", &calendar.weekdays))
        .child(days("monthdays", &calendar.month_days).with("last", calendar.last_of_month))
        .list("annualdays", annual)
        .list("date-ranges", ranges)
}

fn scheduler(settings: &SchedulerSettings) -> Node {
    let schedules = settings.schedules.iter().map(|schedule| {
        let parameters = PARAMETERS.into_iter().zip([&schedule.job.client, &schedule.job.name]);
        named("schedule", &schedule.name)
            .with("enabled", schedule.enabled)
            .with("logging-enabled", schedule.logging)
            .with("job-group", JOB_GROUP)
            .with("job-name", JOB_NAME)
            .with("time-expression", &schedule.times)
            .with_some("calendar", schedule.calendar.as_ref())
            .with_some("date-from", schedule.from)
            .with_some("date-to", schedule.to)
            .list(
                "parameters",
                parameters.map(|(name, value)| named("parameter", name).with("value", value)),
            )
    });
    named("swiftlet", "sys$scheduler")
        .list("calendars", settings.calendars.iter().map(|(name, own)| calendar(name, own)))
        .list("schedules", schedules)
}
